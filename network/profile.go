package network

import "net/netip"

// Profile says what a platform enforces. Everything else is refused, so
// that no tenant trusts a rule that does nothing. The zero value enforces lists
// of IPv4 addresses and allow_internet_access.
//
// Give the API and the enforcer the same Profile. Its JSON holds every field but Check.
type Profile struct {
	Features Features `json:"features,omitzero"`

	// MaxEntries limits allowOut and denyOut, each. Zero means 10,000.
	MaxEntries int `json:"maxEntries,omitzero"`
	// MaxBodyBytes limits the requests that package e2bhttp reads. Zero means 1 MiB.
	MaxBodyBytes int64 `json:"maxBodyBytes,omitzero"`

	// Block adds to the always-denied ranges, which are by default the private,
	// shared, loopback, link-local, cloud metadata, unspecified and multicast
	// ones. No tenant can allow them, or the NAT64, 6to4 and IPv4-compatible
	// forms of the IPv4 ones.
	Block []netip.Prefix `json:"block,omitzero"`
	// Unblock takes ranges out of the default always-denied ones, and so leaves
	// them to each tenant's lists, like public addresses. Block takes precedence.
	Unblock []netip.Prefix `json:"unblock,omitzero"`

	// DefaultDNSServers are IPv4 addresses that replace 8.8.8.8 for a config that
	// omits dnsServers. They are open on port 53 alone, and may be private. A
	// policy with no names reaches them unless its lists deny them.
	DefaultDNSServers []netip.Addr `json:"defaultDNSServers,omitzero"`
	// CaptureDNS sends all traffic to port 53 to the DNS filter, whatever its address,
	// for guests whose resolver the platform does not set. The filter asks
	// [Policy.DNSServers]. It needs FeatureDNSFilter and DefaultDNSServers.
	CaptureDNS bool `json:"captureDNS,omitzero"`

	// ServiceNames are those of the operator's own services, in the form of [NormalizeHost]. They
	// may be private, and still get no warning. The Profile of a node or a gateway has them.
	ServiceNames []string `json:"serviceNames,omitzero"`
	// Presets, with FeaturePresets, add to the built-in ones or replace them.
	// Each is a name, such as "pypi", and its entries. No entries removes one.
	Presets map[string][]string `json:"presets,omitzero"`

	// NamesImplyDenyAll accepts allowOut with no deny-all, and denies all other
	// destinations. OpenKruise's clients send such configs. For a list of addresses
	// alone, it does so only if denyOut is omitted.
	NamesImplyDenyAll bool `json:"namesImplyDenyAll,omitzero"`

	// Check, if set, reports what else an enforcer cannot do, such as fit a
	// policy within its limits. It sees only configs that are otherwise valid.
	Check func(*Policy) []Problem `json:"-"`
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
	return p.check(c, &report{}, reading{})
}

// Compile validates c and compiles it. The Policy shares no memory with c.
func (p Profile) Compile(c Config) (*Policy, error) {
	parsed, err := p.parse(c, &report{}, reading{})
	if err != nil {
		return nil, err
	}
	policy, err := p.compile(parsed, &report{})
	if err == nil { // an enforcer's first packet must not wait for it
		policy.buildOnce()
		policy.lazy = nil
	}
	return policy, err
}

func (p Profile) check(c Config, problems *report, how reading) error {
	how.problemsOnly = p.Check == nil
	parsed, err := p.parse(c, problems, how)
	if err == nil && p.Check != nil {
		_, err = p.compile(parsed, problems)
	}
	return err
}

func (p Profile) compile(c *parsedConfig, problems *report) (*Policy, error) {
	policy := newLazyPolicy(c)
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

func (p Profile) maxBodyBytes() int64 {
	if p.MaxBodyBytes > 0 {
		return p.MaxBodyBytes
	}
	return 1 << 20
}

func (p Profile) maxEntries() int {
	if p.MaxEntries > 0 {
		return p.MaxEntries
	}
	return defaultMaxEntries
}
