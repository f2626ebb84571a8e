package network

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// Admission is a network that a platform has accepted for a sandbox. It shares no
// memory with what was admitted.
type Admission struct {
	// Requested is the network as its owner wrote it. Show this one to the owner,
	// and give it to the next call as before.
	Requested Config
	// Enforced is Requested under the ceiling, with its presets expanded. The two
	// differ only in AllowOut, DenyOut and DNSServers.
	Enforced Config
	// Policy is Enforced, compiled.
	Policy *Policy
	// Warnings say what is valid but surely not meant. There are at most 20.
	Warnings []Problem
	// Narrowed holds the Warnings that say where the ceiling gives less than was requested.
	Narrowed []Problem
	// Limited says that a ceiling restricts the sandbox.
	Limited bool
	// Rewritten says that the lists of Enforced may differ from those of Requested.
	Rewritten bool
}

// ErrNotStricter is the error of [Profile.AdmitStricter] for an update that may add access.
var ErrNotStricter = errors.New("network: the update may add access, so it needs the ceiling")

// Admit decides an update: it applies u to before, validates the result, and limits
// it to the ceiling. A zero ceiling limits nothing. What before already listed is
// narrowed and not refused, so a lowered ceiling never stops a stricter update.
//
// An entry's duration counts from now, and an entry that has expired is dropped.
// A [*ValidationError] is for the client to fix, and [ErrInvalidCeiling] for the operator.
func (p Profile) Admit(before Config, u Update, ceiling Config, now time.Time) (Admission, error) {
	c, err := p.change(before, u, now)
	if err != nil {
		return Admission{}, err
	}
	return p.admit(c, ceiling)
}

// AdmitCreate is [Profile.Admit] for the network of a new sandbox.
func (p Profile) AdmitCreate(c, ceiling Config, now time.Time) (Admission, error) {
	return p.Admit(Config{Ingress: c.Ingress}, Update{AllowInternetAccess: c.AllowInternetAccess, Egress: c.Egress, Ingress: c.Ingress}, ceiling, now)
}

// Readmit is [Profile.Admit] for a network that was admitted before, as on a resume
// or under a new ceiling. It refuses only what the platform cannot enforce: the rules
// for new requests do not apply, and what is above the ceiling is narrowed.
func (p Profile) Readmit(requested, ceiling Config, now time.Time) (Admission, error) {
	c := change{config: requested.Expire(now).Clone()}
	var err error
	if c.parsed, err = p.parse(c.config, &report{}, reading{}); err != nil {
		return Admission{}, err
	}
	return p.admit(c, ceiling)
}

// AdmitStricter is [Profile.Admit] for when the ceiling cannot be read. The lists of
// enforced, which is the network in force, stand in for it. So a lock-down always
// passes, and an update that may add access gets [ErrNotStricter]. The result is
// never Limited, because only the caller knows whether the sandbox has a ceiling.
func (p Profile) AdmitStricter(before, enforced Config, u Update, now time.Time) (Admission, error) {
	c, err := p.change(before, u, now)
	switch {
	case err != nil:
		return Admission{}, err
	case c.config.DeniesAll():
		return p.admit(c, Config{})
	case before.Restricts() && !c.config.Restricts(), !enforced.NextExpiry().IsZero() && !isSubset(c.config.Egress.AllowOut, before.Egress.AllowOut):
		return Admission{}, ErrNotStricter
	}
	c.keptProxy, enforced.Egress.Rules, enforced.Egress.Proxy = enforced.Egress.Proxy, nil, nil
	inForce, err := p.parse(enforced, &report{}, reading{})
	if err != nil {
		return Admission{}, ErrNotStricter
	}
	a, err := p.admitUnder(c, newAccess(inForce, nil))
	if invalid := new(ValidationError); errors.As(err, &invalid) && invalid.Problems[0].Code == CodeAboveCeiling {
		return Admission{}, ErrNotStricter
	}
	a.Limited = false
	return a, err
}

func isSubset(list, of []string) bool {
	of = slices.Sorted(slices.Values(of))
	return !slices.ContainsFunc(list, func(text string) bool {
		_, found := slices.BinarySearch(of, text)
		return !found
	})
}

// change is a valid config on its way to being admitted.
type change struct {
	config Config
	parsed *parsedConfig
	policy *Policy // of config, if it has been compiled

	before    *Config // nil if config is a stored one, and no request
	keptProxy *Proxy  // one that the limit is known to allow
	patch     *Patch
	removals  []removal
	warnings  []Problem
}

// change applies the rules for new requests.
func (p Profile) change(before Config, u Update, now time.Time) (c change, err error) {
	before = before.Expire(now)
	before.Ingress, u.ImpliesDenyAll = p.supportedIngress(before.Ingress, u.Ingress), p.NamesImplyDenyAll
	c.before, c.patch = &before, u.Patch
	how, sent, field := reading{newRules: u.Rules}, u.AllowOut, "allowOut"
	if u.Patch != nil {
		how.newRules, sent, field = u.Patch.Add.Rules, u.Patch.Add.AllowOut, "add.allowOut"
	}
	if c.config, c.removals, err = before.apply(u); err != nil {
		return c, err
	}
	if p.has(FeatureExpiry) {
		resolveExpiries(c.config.Egress.AllowOut, now)
	}
	if c.parsed, err = p.parse(c.config, &report{}, how); err != nil {
		return c, err
	}
	if err := cmp.Or(before.checkOpening(u, c.config, &report{}), p.checkGrowth(u.Patch, c.config)); err != nil {
		return c, err
	}
	if c.parsed.expires {
		c.warnings = expiredWarnings(field, sent, now)
	}
	if len(c.warnings) > 0 {
		c.config = c.config.Expire(now)
		if c.parsed, err = p.parse(c.config, &report{}, how); err != nil {
			return c, err
		}
	}
	c.warnings = append(c.warnings, c.parsed.warnings(c.config)...)
	c.policy, err = p.compile(c.parsed, &report{})
	return c, err
}

// supportedIngress clears the create-only settings that the Profile no longer has,
// since they would make every later network invalid. A private sandbox becomes
// public only if the update asks for that.
func (p Profile) supportedIngress(stored, update Ingress) Ingress {
	if !p.has(FeatureMaskHost) && update.MaskRequestHost == "" {
		stored.MaskRequestHost = ""
	}
	if !p.has(FeatureHTTPSPorts) && len(update.HTTPSPorts) == 0 {
		stored.HTTPSPorts = nil
	}
	if !p.has(FeaturePrivateIngress) && stored.Private() && update.AllowPublicTraffic != nil && !update.Private() {
		stored.AllowPublicTraffic = nil
	}
	return stored
}

func (p Profile) admit(c change, ceiling Config) (Admission, error) {
	limit, err := p.parseCeiling(ceiling)
	if err != nil {
		return Admission{}, err
	}
	return p.admitUnder(c, limit)
}

// admitUnder takes a nil limit for none.
func (p Profile) admitUnder(c change, limit *access) (a Admission, err error) {
	a = Admission{Requested: c.config, Enforced: c.config, Policy: c.policy, Limited: limit != nil && len(limit.denied) > 0}
	enforced := c.parsed
	if a.Rewritten = a.Limited || c.parsed.hasPresets; a.Rewritten {
		x := p.newIntersection(c, limit)
		if c.before != nil {
			if err := x.refuseNew(*c.before); err != nil {
				return Admission{}, err
			}
		}
		a.Enforced, enforced, a.Policy = x.enforce(c.config)
		a.Narrowed = x.Problems
	} else if a.Policy == nil {
		if a.Policy, err = p.compile(c.parsed, &report{}); err != nil {
			return Admission{}, err
		}
	}
	var stillAllowed []Problem
	if len(c.removals) > 0 {
		if stillAllowed, err = c.checkRemovals(newAccess(enforced, a.Policy)); err != nil {
			return Admission{}, err
		}
	}
	a.Warnings = slices.Concat(stillAllowed, a.Narrowed, c.warnings)
	a.Warnings = a.Warnings[:min(len(a.Warnings), maxProblems)]
	return a, nil
}
