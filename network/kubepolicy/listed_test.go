package kubepolicy_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

// requireOnlyListed checks that the object agrees with Decide, and has no rule for what Decide allows by default.
func requireOnlyListed(t *testing.T, profile network.Profile, config network.Config) {
	t.Helper()
	policy, err := profile.Compile(config)
	require.NoError(t, err)
	o := options
	o.OnlyListed = &config
	object, err := kubepolicy.TrafficPolicy.Render(policy, o)
	require.NoError(t, err)
	e := newEvaluator(t, object)
	addrs := edges(policy, e)
	for _, entry := range config.Egress.AllowOut {
		if prefix, err := netip.ParsePrefix(entry); err == nil {
			addrs = append(addrs, prefix.Addr())
		}
	}
	for _, addr := range addrs {
		for _, p := range probesFor(policy, addr) {
			want := policy.Decide(p.destination())
			if allowed, matched := e.verdict(p); matched == (want.Reason == network.ReasonDefault) || matched && allowed != want.Allowed {
				t.Fatalf("%+v: the object says allowed=%v, matched=%v, and Decide %+v", p, allowed, matched, want)
			}
		}
	}
}

func TestOnlyListedLeavesTheDefaultToOtherPolicies(t *testing.T) {
	requireOnlyListed(t, kubepolicy.TrafficPolicy.Profile(), network.Config{})
	for seed := range uint64(100) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			profile, config := randomPolicy(rand.New(rand.NewPCG(seed, 1)), kubepolicy.TrafficPolicy)
			requireOnlyListed(t, profile, config)
		})
	}
}

func TestOnlyListedRefusesWhatItCannotRender(t *testing.T) {
	o := options
	o.OnlyListed = &network.Config{Egress: network.Egress{AllowOut: scattered(2000, "11.%d.%d.7")}}
	policy, err := kubepolicy.TrafficPolicy.Profile().Compile(*o.OnlyListed)
	require.NoError(t, err)
	_, err = kubepolicy.TrafficPolicy.Render(policy, o)
	requireProblem(t, err, network.CodeLimit, "50 rules")
	_, err = kubepolicy.NetworkPolicy.Render(policy, o)
	require.ErrorContains(t, err, "Options.OnlyListed")
}
