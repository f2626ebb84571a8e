package egress_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

func TestNewNamesTheBadOption(t *testing.T) {
	mismatched := newIdentity(t).Certificate
	mismatched.PrivateKey = newIdentity(t).PrivateKey
	for want, options := range map[string]egress.Options{
		"Options.MaxConnections is -1":     {MaxConnections: -1},
		"Options.HelloTimeout is -1s":      {HelloTimeout: -time.Second},
		"Options.CA needs a certificate":   {CA: &tls.Certificate{}},
		"Options.CA has a bad certificate": {CA: &tls.Certificate{Certificate: [][]byte{{1}}, PrivateKey: mismatched.PrivateKey}},
		"Options.CA cannot sign":           {CA: &mismatched},
	} {
		_, err := egress.New(options)
		assert.ErrorContains(t, err, want)
	}
}

func TestTheProfileHoldsOnlyWhatTheOptionsEnforce(t *testing.T) {
	ca := &newIdentity(t).Certificate
	resolve := func(context.Context, string, network.Placeholder) (network.Secret, error) {
		return network.Secret{}, nil
	}
	const both = network.FeatureRules | network.FeaturePlaceholders
	for want, options := range map[network.Features]egress.Options{
		0:                    {ResolvePlaceholder: resolve},
		network.FeatureRules: {CA: ca},
		both:                 {CA: ca, ResolvePlaceholder: resolve},
	} {
		gateway, err := egress.New(options)
		require.NoError(t, err)
		assert.Equal(t, want, gateway.Profile().Features&both)
	}
}

func TestAttach(t *testing.T) {
	gateway, err := egress.New(egress.Options{})
	require.NoError(t, err)
	require.NoError(t, gateway.Attach("a", addrs("192.0.2.2", "2001:db8::2")))
	require.NoError(t, gateway.Attach("a", addrs("2001:db8::2", "::ffff:192.0.2.2")), "the same again")

	assert.ErrorContains(t, gateway.Attach("", addrs("192.0.2.6")), "ID is empty")
	assert.ErrorContains(t, gateway.Attach("b", nil), "no addresses")
	assert.ErrorContains(t, gateway.Attach("b", []netip.Addr{{}}), "addrs[0]")
	assert.ErrorContains(t, gateway.Attach("b", addrs("192.0.2.6", "::")), "addrs[1]")
	assert.ErrorContains(t, gateway.Attach("a", addrs("192.0.2.6")), "detach it first")
	assert.ErrorContains(t, gateway.Attach("b", addrs("192.0.2.1", "192.0.2.2")), `belongs to sandbox "a"`)
	assert.ErrorContains(t, gateway.Apply("b", 1, nil), "not attached")
	require.NoError(t, gateway.Attach("c", addrs("192.0.2.1")), "a refusal changes nothing")

	gateway.Detach("a")
	gateway.Detach("a")
	require.NoError(t, gateway.Attach("b", addrs("192.0.2.2")))
}

func TestASandboxIsClosedUntilItsFirstPolicy(t *testing.T) {
	w := newWorld(t)
	requireReset(t, w.dial(svcIP+":7"))
	w.requireEvent(event(svcIP+":7", "", false, network.ReasonNoPolicy, ""))
	w.put(open)
	requireReset(t, w.dialAs("unknown", svcIP+":7"))
	assert.Empty(t, w.dials.all())
}

func TestAnOlderGenerationIsIgnored(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":7")
	require.NoError(t, w.Apply(box, 2, policytest.Compile(t, w.profile, open)))
	conn := w.stream(svcIP+":7", ping)
	require.NoError(t, w.Apply(box, 1, policytest.Compile(t, w.profile, closed)))
	require.NoError(t, echoes(conn, ping))
	assert.True(t, w.reaches(svcIP+":7", ping))

	require.NoError(t, w.Apply(box, 3, nil))
	requireReset(t, conn)
}

func TestRulesWithoutACAAreRefusedAndChangeNothing(t *testing.T) {
	w := newWorld(t)
	w.put(closed)
	require.ErrorContains(t, w.Apply(box, 9, policytest.Compile(t, network.E2B(), with(open, rule(svc, secret)))), "set Options.CA")
	requireReset(t, w.dial(svcIP+":7"))
	assert.Empty(t, w.dials.all())
}

func TestDetachLeavesNothingForTheNextUser(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) { o.KeepOpenFlows = true })
	w.echoAt(svcIP + ":7")
	require.NoError(t, w.Apply(box, 100, policytest.Compile(t, w.profile, open)))
	conn := w.stream(svcIP+":7", ping)
	w.Detach(box)
	requireReset(t, conn)

	require.NoError(t, w.Attach(box, addrs("127.0.0.1")))
	assert.False(t, w.reaches(svcIP+":7", ping))
	w.put(open)
	assert.True(t, w.reaches(svcIP+":7", ping), "generations start again")
}

func TestAnUpdateEndsTheFlowsThatItDeniesAndNoOthers(t *testing.T) {
	w := newWorld(t)
	w.zone.Set("kept.example.org", svcIP)
	w.echoAt(svcIP+":443", "203.0.113.9:7", "203.0.113.10:7")
	w.put(only(svc, "kept.example.org", "203.0.113.9", "203.0.113.10"))
	w.putFor("other", open)
	guest, server := w.pair("203.0.113.9:8")
	sendAll(t, guest, server, ping)
	dropped := []net.Conn{w.stream(svcIP+":443", hello(svc)), w.stream("203.0.113.9:7", ping), guest}
	kept := []net.Conn{w.stream(svcIP+":443", hello("kept.example.org")), w.stream("203.0.113.10:7", ping), w.dialAs("other", "203.0.113.9:7")}

	w.put(only("*.kept.test", "kept.example.org", "203.0.113.10"))
	for _, conn := range dropped {
		requireReset(t, conn)
	}
	for _, conn := range kept {
		require.NoError(t, echoes(conn, ping))
	}
	w.requireEvent(event(svcIP+":443", svc, false, network.ReasonDenyOut, network.AllTraffic))
	w.requireEvent(event("203.0.113.9:7", "", false, network.ReasonDenyOut, network.AllTraffic))
}

func TestAClaimedNameDoesNotKeepAFlowToTheGuestsAddress(t *testing.T) {
	w, _ := newRulesWorld(t)
	w.echoAt(otherIP + ":443")
	w.put(with(open, rule("api.test", secret))) // so that the gateway reads the name
	conn := w.stream(otherIP+":443", hello(svc))
	w.put(only(svc))
	requireReset(t, conn)
}

func TestKeepOpenFlowsSparesOnlyThoseAlreadyOpen(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) { o.KeepOpenFlows = true })
	w.echoAt(svcIP + ":443")
	w.put(only(svc))
	conn := w.stream(svcIP+":443", hello(svc))
	w.put(closed)
	require.NoError(t, echoes(conn, ping))
	assert.False(t, w.reaches(svcIP+":443", hello(svc)))
}

type resolverFunc func(name string) []netip.Addr

func (f resolverFunc) LookupNetIP(_ context.Context, _, name string) ([]netip.Addr, error) {
	return f(name), nil
}

func TestAnUpdateDuringTheLookupHolds(t *testing.T) {
	var w *world
	denyAll := policytest.Compile(t, network.Profile{}, closed)
	w = newWorld(t, func(o *egress.Options) {
		o.Resolver = resolverFunc(func(string) []netip.Addr {
			assert.NoError(t, w.Apply(box, 9, denyAll))
			return addrs(svcIP)
		})
	})
	w.put(only(svc))
	assert.False(t, w.reaches(svcIP+":443", hello(svc)))
	assert.Empty(t, w.dials.all())
}

func TestAnUpdateDuringTheDialHolds(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":443")
	w.onDial(svcIP+":443", func(ctx context.Context) {
		assert.NoError(t, w.Apply(box, 9, nil))
		assert.Error(t, ctx.Err(), "the dial is called off")
	})
	w.put(only(svc))
	assert.False(t, w.reaches(svcIP+":443", hello(svc)))
	w.requireEvent(event(svcIP+":443", svc, false, network.ReasonNoPolicy, ""))
}

func TestAlternatingPoliciesOpenNoGapAndCutNothing(t *testing.T) {
	w := newWorld(t)
	w.zone.Set("denied.test", otherIP)
	w.echoAt(svcIP+":443", otherIP+":443")
	bodies := []string{only(svc), only("*.example.org", "198.51.100.0/24")}
	policies := []*network.Policy{policytest.Compile(t, w.profile, bodies[0]), policytest.Compile(t, w.profile, bodies[1])}
	w.put(bodies[0])
	kept := w.stream(svcIP+":443", hello(svc))
	for i := range 200 {
		var update sync.WaitGroup
		update.Go(func() { assert.NoError(t, w.Apply(box, int64(2+i), policies[i%2])) })
		require.False(t, w.reaches(otherIP+":443", hello("denied.test")))
		require.True(t, w.reaches(svcIP+":443", hello(svc)))
		update.Wait()
	}
	require.NoError(t, echoes(kept, ping))
	assert.NotContains(t, w.dials.all(), otherIP+":443")
}

func TestOneSandboxCannotStarveAnother(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) { o.MaxConnections = 2 })
	w.echoAt(svcIP + ":7")
	w.put(open)
	w.putFor("other", open)
	first := w.stream(svcIP+":7", ping)
	w.stream(svcIP+":7", ping)

	requireReset(t, w.dial(svcIP+":7"))
	w.requireEvent(event(svcIP+":7", "", false, egress.ReasonLimit, ""))
	require.NoError(t, echoes(w.dialAs("other", svcIP+":7"), ping))

	require.NoError(t, first.Close())
	eventually(t, func(c *assert.CollectT) { assert.True(c, w.reaches(svcIP+":7", ping)) })
}

func TestAPanicInTheHostsCodeEndsOneConnection(t *testing.T) {
	for _, culprit := range []string{"Identify", "Resolver", "Dialer", "OnDecision"} {
		t.Run(culprit, func(t *testing.T) {
			var struck atomic.Bool
			strike := func(where string) {
				if where == culprit && !struck.Swap(true) {
					panic(secret)
				}
			}
			w := newWorld(t, func(o *egress.Options) {
				identify := o.Identify
				o.MaxConnections = 1
				o.Identify = func(ctx context.Context, conn net.Conn) (string, netip.AddrPort, error) {
					defer strike("Identify")
					return identify(ctx, conn)
				}
				o.Resolver = resolverFunc(func(string) []netip.Addr { strike("Resolver"); return addrs(svcIP) })
				o.OnDecision = func(egress.Event) { strike("OnDecision") }
			})
			w.onDial(svcIP+":443", func(context.Context) { strike("Dialer") })
			w.echoAt(svcIP + ":443")
			w.put(only(svc))
			assert.False(t, w.reaches(svcIP+":443", hello(svc)))
			eventually(t, func(c *assert.CollectT) { assert.Contains(c, w.log(), "egress: panic") })
			assert.NotContains(t, w.log(), secret)
			w.put(only(svc))
			assert.True(t, w.reaches(svcIP+":443", hello(svc)), "the slot is free again")
		})
	}
}

func TestAConnectionThatCannotBeIdentifiedIsRefused(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) {
		identify := o.Identify
		o.Identify = func(ctx context.Context, conn net.Conn) (string, netip.AddrPort, error) {
			id, destination, _ := identify(ctx, conn)
			return id, destination, errors.New("no such mark")
		}
	})
	w.put(open)
	assert.False(t, w.reaches(svcIP+":7", ping))
	assert.Empty(t, w.dials.all())
	assert.Contains(t, w.log(), "no such mark")
}

// beginShutdown returns once the gateway has stopped accepting.
func (w *world) beginShutdown() <-chan error {
	result, ctx := make(chan error, 1), deadline(w.t)
	go func() { result <- w.Shutdown(ctx) }()
	eventually(w.t, func(c *assert.CollectT) { assert.Error(c, w.listener.(*net.TCPListener).SetDeadline(time.Time{})) })
	return result
}

func TestShutdownWaitsForOpenFlows(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":7")
	w.put(open)
	conn := w.stream(svcIP+":7", ping)
	result := w.beginShutdown()
	require.NoError(t, echoes(conn, ping))
	require.Empty(t, result)
	require.Empty(t, w.served)

	require.NoError(t, conn.Close())
	require.NoError(t, receive(t, result))
	require.NoError(t, receive(t, w.served))

	late := listen(t)
	require.NoError(t, w.Serve(late))
	assert.ErrorIs(t, late.Close(), net.ErrClosed)
}

func TestShutdownResetsWhatOutlastsItsContext(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":7")
	w.put(only(svc, svcIP))
	silent, relayed := w.dial(otherIP+":443"), w.stream(svcIP+":7", ping)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, w.Shutdown(ctx), context.Canceled)
	requireReset(t, silent)
	requireReset(t, relayed)
	require.NoError(t, receive(t, w.served))
}

func TestServeEndsItsFlowsWhenTheListenerFails(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":7")
	w.put(open)
	conn := w.stream(svcIP+":7", ping)
	require.NoError(t, w.listener.Close())
	require.ErrorIs(t, receive(t, w.served), net.ErrClosed)
	requireReset(t, conn)
}

type shortListener struct {
	net.Listener
	failures int
}

func (l *shortListener) Accept() (net.Conn, error) {
	if l.failures--; l.failures >= 0 {
		return nil, &net.OpError{Op: "accept", Err: syscall.EMFILE}
	}
	return l.Listener.Accept()
}

func TestServeOutlastsAShortageOfDescriptors(t *testing.T) {
	w := newWorld(t)
	w.echoAt(svcIP + ":7")
	w.put(open)
	require.True(t, w.reaches(svcIP+":7", ping))
	second, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	w.listener = second
	go func() { assert.NoError(t, w.Serve(&shortListener{second, 2})) }()
	assert.True(t, w.reaches(svcIP+":7", ping))
	assert.Contains(t, w.log(), "will try again")
}
