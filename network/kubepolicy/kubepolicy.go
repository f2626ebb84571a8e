// Package kubepolicy renders a [network.Policy] as a Kubernetes NetworkPolicy or
// an OpenKruise TrafficPolicy. It writes JSON, and needs no Kubernetes module.
//
// Give the API the [Kind.Profile] of the kind that the cluster enforces. A config
// that the kind cannot express, or that is too large for it, then gets a 400.
//
// The objects govern only egress, and only the cluster's network plugin enforces
// them. Policies that select the same pod are additive, so no other policy should
// allow that pod's egress. Most plugins also leave a new pod open for a moment:
// examples/integrations/kubenode closes it from its first packet.
package kubepolicy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// Kind is a kind of policy object, with the name that Kubernetes uses.
type Kind string

const (
	// NetworkPolicy is the kind in networking.k8s.io/v1. It accepts only addresses.
	NetworkPolicy Kind = "NetworkPolicy"
	// TrafficPolicy is the kind in agents.kruise.io/v1alpha1. It accepts addresses and
	// exact names, and has room for any 500 entries. A name opens TCP ports 80
	// and 443 of the addresses that it resolves to, whatever else they serve.
	TrafficPolicy Kind = "TrafficPolicy"
)

// Options name an object and select the pods that it governs.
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
	// Priority is the priority of a TrafficPolicy. Zero means 100.
	Priority int32
	// OnlyListed, if set, is the config that the policy was compiled from. A
	// TrafficPolicy then has no rule for a public address that the config neither
	// allows nor denies, so the operator's fallback policies decide. Every entry of
	// allowOut then takes room, which [Kind.Profile] does not count: call Render
	// before you store a config. A NetworkPolicy refuses this option.
	OnlyListed *network.Config
	// Resolver selects the pods behind the Service that Profile.DefaultDNSServers
	// names. Most plugins see a pod's address, and never the Service's. Port 53 of
	// these pods is open whenever the policy opens that of the Service.
	Resolver Pods
}

// Pods selects the pods of one namespace that have all of some labels. Set both
// fields or neither.
type Pods struct {
	Namespace string
	Labels    map[string]string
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
// limits and blocked ranges, the features of package ingress, and FeaturePorts,
// FeatureNamePorts and FeaturePresets; it must keep Check. The Profile of an unknown kind refuses everything.
func (k Kind) Profile() network.Profile {
	return network.Profile{Features: k.features(), Check: k.check}
}

func (k Kind) features() network.Features {
	if k == TrafficPolicy {
		return network.FeatureIPv6 | network.FeatureNames | network.FeatureDNSServers
	}
	return network.FeatureIPv6
}

// Render returns the object as compact JSON, for kubectl or any client. The same
// input gives the same bytes, and a nil policy denies everything. It returns a
// [*network.ValidationError] for a policy that [Kind.Profile] would have refused.
func (k Kind) Render(policy *network.Policy, o Options) ([]byte, error) {
	if err := o.check(k); err != nil {
		return nil, err
	}
	if !k.known() {
		return nil, errors.New("kubepolicy: " + k.unknown())
	}
	if problems := k.checkFeatures(policy); len(problems) > 0 {
		return nil, &network.ValidationError{Problems: problems}
	}
	both, err := listedFamilies(policy, o.OnlyListed)
	if err != nil {
		return nil, err
	}
	if k == NetworkPolicy {
		if rules, fits := networkRules(policy, o.Resolver); fits {
			return json.Marshal(newNetworkPolicy(rules, o))
		}
	} else if rules, fits := trafficRules(policy, both, o.Resolver); fits {
		return json.Marshal(newTrafficPolicy(rules, o))
	}
	return nil, &network.ValidationError{Problems: k.tooLarge()}
}

func (k Kind) known() bool { return k == NetworkPolicy || k == TrafficPolicy }

func (k Kind) unknown() string {
	return fmt.Sprintf("%s is not a kind of policy object; use %s or %s", quote.Short(string(k)), NetworkPolicy, TrafficPolicy)
}

func (k Kind) check(policy *network.Policy) []network.Problem {
	if !k.known() {
		return []network.Problem{{Code: network.CodeUnsupported, Message: k.unknown()}}
	}
	if problems := k.checkFeatures(policy); len(problems) > 0 {
		return problems
	}
	var fits bool
	if k == NetworkPolicy {
		_, fits = networkRules(policy, Pods{})
	} else {
		_, fits = trafficRules(policy, families(policy), Pods{Namespace: "any"}) // leaves room for Options.Resolver
	}
	if !fits {
		return k.tooLarge()
	}
	return nil
}

// checkFeatures asks the policy what it needs, because a host may have added to the Profile's Features.
func (k Kind) checkFeatures(policy *network.Policy) (problems []network.Problem) {
	refuse := func(field, format string, args ...any) {
		problems = append(problems, network.Problem{Field: field, Code: network.CodeUnsupported, Message: fmt.Sprintf(format, args...)})
	}
	// Names are sorted, and a wildcard's "*" comes before any letter or digit.
	names := slices.AppendSeq(policy.Names(), maps.Keys(policy.NamesWithPorts()))
	switch slices.Sort(names); {
	case len(names) > 0 && k == NetworkPolicy:
		refuse("allowOut", "%s is a name, and a %s holds only addresses; list its addresses or ranges", quote.Short(names[0]), k)
	case len(names) > 0 && strings.HasPrefix(names[0], "*"):
		refuse("allowOut", "%s is a wildcard, and a %s holds only exact names; list each name", quote.Short(names[0]), k)
	}
	if policy.Needs()&network.FeatureRequests != 0 {
		refuse("allowOut", "has a request entry, and a %s does not see requests; allow the whole server instead", k)
	}
	if policy.HasRules() {
		refuse("rules", "a %s cannot set headers; remove the rules", k)
	}
	if policy.Proxy() != nil {
		refuse("egressProxy", "a %s cannot send traffic through a proxy; remove it", k)
	}
	// The cases above can suggest a fix. This one covers every other feature, including later ones.
	if missing := policy.Needs() &^ (k.features() | network.FeaturePorts | network.FeatureNamePorts); missing != 0 && len(problems) == 0 {
		refuse("", "a %s cannot enforce %s; use the Profile of this kind, or another enforcer", k, missing)
	}
	return problems
}

func (k Kind) tooLarge() []network.Problem {
	room := fmt.Sprintf("%d ranges", maxNetworkRanges)
	if k == TrafficPolicy {
		room = fmt.Sprintf("%d rules of %d ranges or names", maxRules, maxPeers)
	}
	return []network.Problem{{Code: network.CodeLimit, Message: fmt.Sprintf(
		"allowOut and denyOut need more than the %s that one %s holds; list fewer entries, or merge addresses into wider ranges", room, k)}}
}

func (o Options) check(k Kind) error {
	switch owner := o.Owner; {
	case o.Name == "":
		return errors.New("kubepolicy: Options.Name is empty; give the name of the object")
	case len(o.PodLabels) == 0:
		return errors.New("kubepolicy: Options.PodLabels is empty, which would select every pod in the namespace; give a label of the sandbox's pod")
	case o.OnlyListed != nil && k == NetworkPolicy:
		return errors.New("kubepolicy: Options.OnlyListed is set, but a NetworkPolicy cannot deny what another policy allows; use a TrafficPolicy")
	case (o.Resolver.Namespace == "") != (len(o.Resolver.Labels) == 0):
		return fmt.Errorf(`kubepolicy: Options.Resolver is %+v; give both the namespace and a label, such as "kube-system" and "k8s-app": "kube-dns"`, o.Resolver)
	case o.Priority < 0:
		return fmt.Errorf("kubepolicy: Options.Priority is %d; give a positive number, or 0 for the default", o.Priority)
	case owner != Owner{} && (owner.APIVersion == "" || owner.Kind == "" || owner.Name == "" || owner.UID == ""):
		return fmt.Errorf("kubepolicy: Options.Owner is %+v; set every field or none", owner)
	}
	return nil
}
