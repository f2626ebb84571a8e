package egress_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

const everyExtension = network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets

// extended is a world with a CA, a connection log and every extension. Its DNS
// server and its Resolver both use the world's zone.
type extended struct {
	*web
	recorder *connlog.Recorder
}

func newExtendedWorld(t *testing.T, changes ...func(*egress.Options)) *extended {
	t.Helper()
	x := &extended{recorder: new(connlog.Recorder)}
	_, x.web = newRulesWorld(t, append(changes, func(o *egress.Options) {
		o.Extensions, o.ConnectionLog = everyExtension, x.recorder
	})...)
	x.serveDNS(dnsAddress, x.zoneServer())
	return x
}

func TestExtensionsAreOffUntilTheHostTurnsThemOn(t *testing.T) {
	ca := newIdentity(t)
	all := network.E2B()
	all.Features |= everyExtension
	for entry, needs := range map[string]network.Features{
		"203.0.113.7:22":            network.FeaturePorts,
		svc + ":443":                network.FeaturePorts,
		svc + ":5432":               network.FeaturePorts | network.FeatureNamePorts,
		"GET https://" + svc + "/*": network.FeatureRequests,
	} {
		policy := policytest.Compile(t, all, only(entry))
		for _, on := range []network.Features{0, everyExtension &^ needs &^ network.FeatureNamePorts, needs} {
			gateway, err := egress.New(egress.Options{CA: &ca.Certificate, Extensions: on})
			require.NoError(t, err)
			assert.Equal(t, on, gateway.Profile().Features&everyExtension)
			require.NoError(t, gateway.Attach(box, addrs("192.0.2.2")))
			if err := gateway.Apply(box, 1, policy); on == needs {
				assert.NoError(t, err, entry)
			} else {
				assert.ErrorContains(t, err, "Options.Extensions", entry)
			}
		}
	}
}

func TestAnExtensionThatCannotBeEnforcedIsRefused(t *testing.T) {
	for fix, options := range map[string]egress.Options{
		"set Options.CA":               {Extensions: network.FeatureRequests},
		"remove Options.UnfilteredDNS": {Extensions: network.FeaturePorts | network.FeatureNamePorts, UnfilteredDNS: true},
		"add FeaturePorts":             {Extensions: network.FeatureNamePorts},
		"has header rules":             {Extensions: network.FeaturePorts | network.FeatureRules},
	} {
		_, err := egress.New(options)
		assert.ErrorContains(t, err, fix)
	}
}
