package network

import "net/netip"

// Features is a set of things that a platform can enforce, beyond lists of
// IPv4 addresses and allow_internet_access. Combine them with |.
type Features uint32

// The features of E2B's network model.
const (
	FeatureIPv6           Features = 1 << iota // IPv6 entries in the lists
	FeatureNames                               // names in allowOut
	FeatureWildcards                           // "*.suffix" and "*", in allowOut and as keys of rules
	FeatureDNSServers                          // dnsServers
	FeatureRules                               // rules
	FeaturePlaceholders                        // placeholders in the header values of rules
	FeatureProxy                               // egressProxy
	FeaturePrivateIngress                      // allowPublicTraffic: false
	FeatureMaskHost                            // maskRequestHost
	FeatureHTTPSPorts                          // httpsPorts
)

// Profile says what a platform enforces. Whatever it does not is refused, so
// that no tenant trusts a rule that does nothing. The zero value enforces lists
// of IPv4 addresses and allow_internet_access.
//
// Give the API and the enforcer the same Profile.
type Profile struct {
	Features Features

	// MaxEntries limits allowOut and denyOut, each. Zero means 10,000.
	MaxEntries int
	// MaxBodyBytes limits the requests that package e2bhttp reads. Zero means 1 MiB.
	MaxBodyBytes int64

	// Block adds to the always-denied ranges, which are by default the private,
	// shared, loopback, link-local, unspecified and multicast ones. No tenant
	// can allow them.
	Block []netip.Prefix
	// Unblock takes ranges out of the default always-denied ones, and so leaves
	// them to each tenant's lists, like public addresses. Block beats it.
	Unblock []netip.Prefix

	// Check, if set, reports what else an enforcer cannot do, such as fit a
	// policy within its limits. It sees only configs that are otherwise valid.
	Check func(*Policy) []Problem
}

const defaultMaxEntries = 10_000

// E2B returns the Profile with every feature of E2B's model. The set is fixed:
// a feature that a later version adds will not turn itself on.
func E2B() Profile {
	return Profile{Features: FeatureIPv6 | FeatureNames | FeatureWildcards | FeatureDNSServers | FeatureRules |
		FeaturePlaceholders | FeatureProxy | FeaturePrivateIngress | FeatureMaskHost | FeatureHTTPSPorts}
}

// Validate returns a [*ValidationError] with all that is wrong with c, or nil.
// Whatever validates also compiles. Any other error is a fault in p itself.
func (p Profile) Validate(c Config) error {
	return p.validate(c, &report{})
}

// Compile validates c and returns its meaning. The Policy shares no memory with c.
func (p Profile) Compile(c Config) (*Policy, error) {
	meaning, err := p.interpret(c, &report{}, toCompile)
	if err != nil {
		return nil, err
	}
	return p.compile(meaning, &report{})
}

func (p Profile) validate(c Config, problems *report) error {
	if p.Check == nil {
		_, err := p.interpret(c, problems, toValidate)
		return err
	}
	meaning, err := p.interpret(c, problems, toCompile)
	if err == nil {
		_, err = p.compile(meaning, problems)
	}
	return err
}

func (p Profile) compile(m *meaning, problems *report) (*Policy, error) {
	policy := newPolicy(m)
	if p.Check != nil {
		for _, problem := range p.Check(policy) {
			problems.addf(problem.Field, problem.Code, "%s", problem.Message)
		}
	}
	if err := problems.err(); err != nil {
		return nil, err
	}
	return policy, nil
}

func (p Profile) has(f Features) bool { return p.Features&f == f }

func (p Profile) maxEntries() int {
	if p.MaxEntries > 0 {
		return p.MaxEntries
	}
	return defaultMaxEntries
}
