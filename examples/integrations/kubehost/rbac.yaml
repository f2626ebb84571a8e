# The account of "kubehost -kind Node -namespace sandboxes", which runs in the namespace "platform".
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubehost, namespace: platform}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubehost, namespace: sandboxes}
rules:
  - {apiGroups: [agents.kruise.io], resources: [sandboxes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubehost, namespace: sandboxes}
subjects: [{kind: ServiceAccount, name: kubehost, namespace: platform}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubehost}
---
# kubehost shows the nodes a token that only reads logs, and never its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubehost-token, namespace: platform}
rules:
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [kubehost], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubehost-token, namespace: platform}
subjects: [{kind: ServiceAccount, name: kubehost, namespace: platform}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubehost-token}
