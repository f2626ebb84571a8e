package kube

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/e2bnet/e2bnet/network"
)

// KruisePrefix begins the keys that OpenKruise refuses in a tenant's create metadata.
const KruisePrefix = "agents.kruise.io/"

// Prefix begins the names of the labels and annotations.
type Prefix string

// The usual prefixes: for plain pods, and for those of OpenKruise's Sandboxes.
const (
	PlainPrefix   Prefix = "e2bnet/"
	SandboxPrefix Prefix = KruisePrefix + "e2bnet-"
)

// Network is a pod's annotation that holds the JSON of an update.
func (p Prefix) Network() string { return string(p) + "network" }

// Owner is the annotation that a pod and the Secrets that it uses must share.
func (p Prefix) Owner() string { return string(p) + "owner" }

// Generation is a pod's annotation that the agent copies to its [Report].
func (p Prefix) Generation() string { return string(p) + "generation" }

// Secret is a Secret's label that holds the name for placeholders.
func (p Prefix) Secret() string { return string(p) + "secret" }

// Check refuses a prefix that gives invalid names.
func (p Prefix) Check() error {
	if !strings.Contains(string(p), "/") || len(validation.IsQualifiedName(p.Generation())) > 0 {
		return fmt.Errorf("-prefix %q: give the start of an annotation's name, such as %s or %s", p, PlainPrefix, SandboxPrefix)
	}
	return nil
}

// Profile returns what the agent enforces.
func Profile() network.Profile {
	profile := network.E2B()
	profile.Features &^= network.FeaturePrivateIngress | network.FeatureMaskHost | network.FeatureHTTPSPorts
	profile.Features |= network.FeatureDNSFilter | network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests |
		network.FeaturePresets | network.FeatureExpiry
	return profile
}

// The pod conditions that the agent writes, always together.
const (
	// EnforcedCondition has the [Digest] of the annotation that is in force, or else the cause.
	EnforcedCondition = "e2bnet/NetworkEnforced"
	// ReportCondition has the JSON of a [Report].
	ReportCondition = "e2bnet/Agent"
)

// ReasonNotStarted is the reason of an EnforcedCondition whose pod has no interface, and so sends nothing.
const ReasonNotStarted = "NotStarted"

// Digest returns the hex SHA-256 of text.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// Condition is an element of a pod's status.conditions.
type Condition struct {
	Type               string                 `json:"type"`
	Status             metav1.ConditionStatus `json:"status"`
	Reason             string                 `json:"reason"`
	Message            string                 `json:"message"`
	LastTransitionTime metav1.Time            `json:"lastTransitionTime,omitzero"`
}

// PodCondition returns the zero Condition if the pod has none of that type.
func PodCondition(pod *unstructured.Unstructured, conditionType string) Condition {
	var content struct {
		Status struct{ Conditions []Condition }
	}
	status := unstructured.Unstructured{Object: map[string]any{"status": pod.Object["status"]}}
	_ = decode(&status, &content) // the API server has validated it
	for _, c := range content.Status.Conditions {
		if c.Type == conditionType {
			return c
		}
	}
	return Condition{}
}

// Report is what the agent tells kubehost about a pod.
type Report struct {
	// Owner and Generation are the pod's annotations at the time of the EnforcedCondition.
	// A digest alone could be that of an earlier update with the same text.
	Owner      string `json:"owner,omitzero"`
	Generation int64  `json:"generation,omitzero"`
	// LogPort is where the agent serves the log, on the node's address.
	LogPort int `json:"logPort"`
	// Certificate is the Digest of the certificate that the agent presents there.
	Certificate string `json:"certificate"`
}

// PodReport returns the zero Report if no agent has seen the pod.
func PodReport(pod *unstructured.Unstructured) (r Report) {
	_ = json.Unmarshal([]byte(PodCondition(pod, ReportCondition).Message), &r)
	return r
}

// LogAudience is the audience of a token that reads logs. The API server refuses
// such a token, so a node that receives one cannot act as its sender.
const LogAudience = "e2bnet-log"

// LogPath is the path of a pod's log at its agent.
func LogPath(namespace, pod string) string {
	return "/namespaces/" + namespace + "/pods/" + pod + "/log"
}
