package kubepolicy

import (
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// listedFamilies is like families, but moves the addresses that are allowed only
// by default from Allowed to unlisted. It can only narrow what policy allows.
func listedFamilies(policy *network.Policy, config *network.Config) ([2]family, error) {
	both := families(policy)
	// Names, ports and presets need everything else denied, which leaves no unlisted address.
	isPreset := func(entry string) bool { return strings.HasPrefix(strings.TrimSpace(entry), "@") }
	if config == nil || policy.Needs()&(network.FeatureNames|network.FeaturePorts) != 0 || slices.ContainsFunc(config.Egress.AllowOut, isPreset) {
		return both, nil
	}
	// A Policy merges allowOut with the default, so compile that list alone. The
	// profile is wide because the host's own Profile has accepted the list.
	profile := network.Profile{Features: network.FeatureIPv6, MaxEntries: math.MaxInt, Unblock: []netip.Prefix{both[0].all, both[1].all}}
	allowOut, err := profile.Compile(network.Config{AllowInternetAccess: new(bool), Egress: network.Egress{AllowOut: config.Egress.AllowOut}})
	if err != nil {
		return both, err
	}
	for i, listed := range families(allowOut) {
		f := &both[i]
		f.unlisted = f.complement(union(f.Denied, listed.Allowed))
		f.Allowed = f.complement(union(f.Denied, f.unlisted))
	}
	return both, nil
}
