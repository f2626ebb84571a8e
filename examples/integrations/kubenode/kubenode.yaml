# Installs kubenode on every node, for the pods of the namespace "sandboxes", which must exist.
# Set the image to your build of the Containerfile. docs/platforms.md explains the rest.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubenode, namespace: kube-system}
---
# For each further namespace of sandboxes, repeat this binding, and add its name to the two lists marked below.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubenode, namespace: sandboxes}
subjects: [{kind: ServiceAccount, name: kubenode, namespace: kube-system}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubenode-sandboxes}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubenode-sandboxes}
rules:
  - {apiGroups: [""], resources: [pods, secrets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
# A patch of a pod's status can change its annotations too, and RBAC cannot limit it to one node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: kubenode}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}]
  matchConditions:
    - {name: agent, expression: "request.userInfo.username == 'system:serviceaccount:kube-system:kubenode'"}
  validations:
    - expression: request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [oldObject.spec.nodeName]
      message: an agent may report only on its own node's pods
    - expression: >-
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?labels == oldObject.metadata.?labels
      message: an agent may not change a pod's annotations or labels
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: kubenode}
spec: {policyName: kubenode, validationActions: [Deny]}
---
# A new node can be ready before its agent has installed the plugin. A sandbox would start open there.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: kubenode-first}
spec:
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods/binding], operations: [CREATE]}]
  validations:
    # The DaemonSet gives each agent its node by affinity, before the agent is scheduled.
    - expression: >-
        params.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchFields[0].values[0] != object.target.name ||
        params.status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
      message: the node's kubenode agent is not ready
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: kubenode-first}
spec:
  policyName: kubenode-first
  validationActions: [Deny]
  paramRef:
    namespace: kube-system
    selector:
      matchLabels: {app.kubernetes.io/name: kubenode}
    parameterNotFoundAction: Deny
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: [sandboxes]} # the namespaces of sandboxes
---
# These three let the agent check who asks for a connection log.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubenode}
subjects: [{kind: ServiceAccount, name: kubenode, namespace: kube-system}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubenode-reviews}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubenode-reviews}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubenode, namespace: kube-system}
subjects: [{kind: ServiceAccount, name: kubenode, namespace: kube-system}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kubenode, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kubenode}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubenode}
    spec:
      serviceAccountName: kubenode
      hostNetwork: true
      dnsPolicy: Default # pods' lookups go to the node's resolver, and not to the cluster's
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: localhost/kubenode:1
          command: [/kubenode, agent]
          args:
            - -node=$(NODE)
            - -namespaces=$(NAMESPACES)
            - -prefix=$(PREFIX)
            - -remove=$(REMOVE)
            - -ca=/etc/e2bnet/ca
            - -ca-out=/run/e2bnet/ca.pem
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NAMESPACES, value: sandboxes} # the namespaces of sandboxes, with commas
            - {name: PREFIX, value: e2bnet/} # with OpenKruise: agents.kruise.io/e2bnet-
            - {name: REMOVE, value: "false"}
          readinessProbe: # the port opens after the plugin is installed
            tcpSocket: {port: 15443}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW, BPF]} # BPF, to list an interface's programs
          volumeMounts:
            - {name: state, mountPath: /run/e2bnet}
            - {name: cni-bin, mountPath: /opt/cni/bin}
            - {name: cni-conf, mountPath: /etc/cni/net.d}
            - {name: ca, mountPath: /etc/e2bnet/ca, readOnly: true}
      volumes:
        - {name: state, hostPath: {path: /run/e2bnet, type: DirectoryOrCreate}}
        - {name: cni-bin, hostPath: {path: /opt/cni/bin, type: Directory}}
        - {name: cni-conf, hostPath: {path: /etc/cni/net.d, type: Directory}}
        - {name: ca, secret: {secretName: kubenode-ca, optional: true, defaultMode: 0400}}
