// Package kubepolicy renders a [network.Policy] as a Kubernetes NetworkPolicy or
// an OpenKruise TrafficPolicy. It writes JSON, and needs no Kubernetes module.
//
// Give the API the [Kind.Profile] of the kind that the cluster enforces. What
// that kind cannot express or hold then gets a 400, and all else renders.
//
// The objects govern egress alone, and only the cluster's network plugin enforces
// them. Policies that select one pod add up, so no other may allow its egress.
package kubepolicy

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// Kind is a kind of policy object, spelt as Kubernetes spells it.
type Kind string

const (
	// NetworkPolicy is that of networking.k8s.io/v1. It takes addresses alone.
	NetworkPolicy Kind = "NetworkPolicy"
	// TrafficPolicy is that of agents.kruise.io/v1alpha1. It takes addresses and
	// exact names, and has room for any 500 entries. A name opens TCP ports 80
	// and 443 of the addresses that it resolves to, whatever else they serve.
	TrafficPolicy Kind = "TrafficPolicy"
)

// Options say what an object is called and which pods it governs.
type Options struct {
	// Name is required.
	Name string
	// Namespace, if empty, is left to whoever applies the object.
	Namespace string
	// PodLabels select the sandbox's pod, and are required. On OpenKruise, give
	// "agents.kruise.io/sandbox-name".
	PodLabels map[string]string

	// Labels and Annotations are those of the object itself.
	Labels, Annotations map[string]string
	// Owner, if set, makes Kubernetes delete the object with its owner.
	Owner Owner
	// Priority is that of a TrafficPolicy. Zero means 100, as OpenKruise uses.
	Priority int32
}

// Owner names the object, in the same namespace, that a policy belongs to. Set
// every field or none.
type Owner struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	UID        string `json:"uid"`
}

// Profile returns what an object of this kind enforces. A host may add its own
// limits and blocked ranges, and the features of package ingress; it must keep
// Check. The Profile of an unknown kind refuses everything.
func (k Kind) Profile() network.Profile {
	features := network.FeatureIPv6
	if k == TrafficPolicy {
		features |= network.FeatureNames | network.FeatureDNSServers
	}
	return network.Profile{Features: features, Check: k.check}
}

// Render returns the object as compact JSON, for kubectl or any client. The same
// input gives the same bytes, and a nil policy denies everything. It returns a
// [*network.ValidationError] for a policy that [Kind.Profile] would have refused.
func (k Kind) Render(policy *network.Policy, o Options) ([]byte, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	if !k.known() {
		return nil, errors.New("kubepolicy: " + k.unknown())
	}
	if problems := k.check(policy); len(problems) > 0 {
		return nil, &network.ValidationError{Problems: problems}
	}
	if k == NetworkPolicy {
		return json.Marshal(newNetworkPolicy(policy, o))
	}
	return json.Marshal(newTrafficPolicy(policy, o))
}

func (k Kind) known() bool { return k == NetworkPolicy || k == TrafficPolicy }

func (k Kind) unknown() string {
	return fmt.Sprintf("%s is not a kind of policy object; use %s or %s", quote.Short(string(k)), NetworkPolicy, TrafficPolicy)
}

// check does not trust Features, which a host may have widened.
func (k Kind) check(policy *network.Policy) []network.Problem {
	if !k.known() {
		return []network.Problem{{Code: network.CodeUnsupported, Message: k.unknown()}}
	}
	var problems []network.Problem
	refuse := func(field, format string, args ...any) {
		problems = append(problems, network.Problem{Field: field, Code: network.CodeUnsupported, Message: fmt.Sprintf(format, args...)})
	}
	// Names are sorted, and a wildcard's "*" comes before any letter or digit.
	switch names := policy.Names(); {
	case len(names) > 0 && k == NetworkPolicy:
		refuse("allowOut", "%s is a name, and a %s holds only addresses; list its addresses or ranges", quote.Short(names[0]), k)
	case len(names) > 0 && strings.HasPrefix(names[0], "*"):
		refuse("allowOut", "%s is a wildcard, and a %s holds only exact names; list each name", quote.Short(names[0]), k)
	}
	if policy.HasRules() {
		refuse("rules", "a %s cannot set headers; remove the rules", k)
	}
	if policy.Proxy() != nil {
		refuse("egressProxy", "a %s cannot send traffic through a proxy; remove it", k)
	}
	if len(problems) > 0 {
		return problems
	}
	return k.checkSize(policy)
}

func (k Kind) checkSize(policy *network.Policy) []network.Problem {
	var fits bool
	var room string
	if k == NetworkPolicy {
		_, fits = networkPeers(policy)
		room = fmt.Sprintf("%d ranges", maxNetworkRanges)
	} else {
		_, fits = trafficRules(policy)
		room = fmt.Sprintf("%d rules of %d ranges or names", maxRules, maxPeers)
	}
	if fits {
		return nil
	}
	return []network.Problem{{Code: network.CodeLimit, Message: fmt.Sprintf(
		"allowOut and denyOut need more than the %s that one %s holds; list fewer entries, or merge addresses into wider ranges", room, k)}}
}

func (o Options) check() error {
	switch owner := o.Owner; {
	case o.Name == "":
		return errors.New("kubepolicy: Options.Name is empty; give the name of the object")
	case len(o.PodLabels) == 0:
		return errors.New("kubepolicy: Options.PodLabels is empty, which would select every pod in the namespace; give a label of the sandbox's pod")
	case o.Priority < 0:
		return fmt.Errorf("kubepolicy: Options.Priority is %d; give a positive number, or 0 for the default", o.Priority)
	case owner != Owner{} && (owner.APIVersion == "" || owner.Kind == "" || owner.Name == "" || owner.UID == ""):
		return fmt.Errorf("kubepolicy: Options.Owner is %+v; set every field or none", owner)
	}
	return nil
}
