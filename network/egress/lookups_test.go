package egress_test

import (
	"context"
	"encoding/json"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

func TestLookupsSurviveARestart(t *testing.T) {
	const edge = "edge.test"
	before := newDatabaseWorld(t, "alias.test")
	before.zone.SetCNAME("alias.test", edge)
	before.zone.Set(edge, svcIP)
	before.lookUp(db, "alias.test")
	saved, err := json.Marshal(before.Lookups(box))
	require.NoError(t, err)

	after := newDatabaseWorld(t, "alias.test")
	after.zone.Set(edge, svcIP)
	require.Empty(t, after.serverBehind(box, dbIP+":5432"))
	var lookups []egress.Lookup
	require.NoError(t, json.Unmarshal(saved, &lookups))
	require.NoError(t, after.RestoreLookups(box, lookups))
	assert.Equal(t, dbIP+":5432", after.serverBehind(box, dbIP+":5432"))
	assert.Equal(t, svcIP, after.addressOf(edge))

	after.put(withDNS(only(svc + ":5432")))
	assert.Empty(t, after.serverBehind(box, dbIP+":5432"), "a lookup allows nothing")
	assert.Error(t, after.RestoreLookups(box, []egress.Lookup{{Name: db}}))
}

func TestADeniedClientThatSendsNoNameIsLoggedWithTheOneThatItLookedUp(t *testing.T) {
	x := newExtendedWorld(t)
	x.put(withDNS(only(svc)))
	x.lookUp(svc)
	require.Empty(t, x.serverBehind(box, svcIP+":5432"))
	// As the firewall records a connection that it has not redirected.
	x.recorder.Open(box).Record(network.Destination{Addr: netip.MustParseAddrPort(svcIP + ":22")}, network.Decision{Reason: network.ReasonDenyOut})
	assert.Equal(t, []string{svc + ":22", svc + ":5432"}, connlog.Suggest(x.logOf(box), connlog.SuggestOptions{Profile: x.profile}).Denied)
}

func TestTheGatewayAsksTheDNSServersThatTheTenantNamed(t *testing.T) {
	var truncate atomic.Bool
	var zone internet.Zone
	w := newWorld(t)
	w.serveDNS(dnsAddress, &dnsServer{edit: func(m *dnsmessage.Message) {
		m.Response, m.Answers = false, nil
		packed, _ := m.Pack()
		if _ = m.Unpack(zone.Respond(packed)); m.Questions[0].Type == dnsmessage.TypeA && truncate.Swap(false) {
			m.Truncated, m.Answers = true, nil
		}
	}})
	zone.Set(svc, otherIP) // the node's resolver gives svcIP
	zone.SetCNAME("own.test", svc)
	zone.Set("private.test", "10.0.0.1")
	w.echoAt(otherIP+":443", "10.0.0.1:443")
	w.put(withDNS(only(svc, "own.test", "private.test", "missing.test")))

	assert.True(t, w.reaches(svcIP+":443", hello(svc)))
	truncate.Store(true)
	assert.True(t, w.reaches(svcIP+":443", hello("own.test")))
	assert.False(t, w.reaches(svcIP+":443", hello("private.test")))
	assert.False(t, w.reaches(svcIP+":443", hello("missing.test")))
	assert.Empty(t, w.lookups.all())
	assert.Subset(t, []string{dnsAddress, otherIP + ":443"}, w.dials.all())

	w.put(only(svc))
	assert.False(t, w.reaches(otherIP+":443", hello(svc)), "their answers go when the servers do")
}

func TestCapturedQueriesAreFilteredWhicheverServerTheyName(t *testing.T) {
	w := newWorld(t)
	w.profile.CaptureDNS, w.profile.DefaultDNSServers = true, addrs(dnsIP)
	w.serveDNS(dnsAddress, new(dnsServer))
	for body, want := range map[string][2]bool{open: {true, true}, only(svc): {true, false}, closed: {false, false}} {
		w.put(body)
		conns := []net.Conn{w.dialDNS("udp")}
		if body != closed {
			conns = append(conns, framedConn{w.dial("10.96.0.10:53")})
		}
		for _, conn := range conns {
			assert.Equal(t, want, [2]bool{resolves(t, conn, svc), resolves(t, conn, "other.test")}, body)
		}
	}
}

func TestAnAllowedAddressIsLoggedWithTheNameThatTheGuestMeans(t *testing.T) {
	x := newExtendedWorld(t)
	x.zone.Set("later.test", svcIP)
	x.echoAt(svcIP+":443", svcIP+":80", svcIP+":22")
	x.put(withDNS(only(svc, "later.test", svcIP)))
	x.lookUp(svc, "later.test")
	assert.True(t, x.reaches(svcIP+":80", request(svcIP)))
	x.requireRow("allowed tcp 203.0.113.1:80 allowOut 203.0.113.1 x1")
	assert.True(t, x.reaches(svcIP+":22", ping))
	x.requireRow("allowed tcp later.test 203.0.113.1:22 allowOut 203.0.113.1 x1")
	eventually(t, func(c *assert.CollectT) { // a guest that is slow to speak has no name
		assert.True(c, x.reaches(svcIP+":443", hello(svc)))
		assert.Contains(c, x.rows(box), "allowed tcp svc.example.org 203.0.113.1:443 allowOut 203.0.113.1 x1")
	})
}

func TestTheGatewayDoesNotLookUpANameThatAnUpdateHasDropped(t *testing.T) {
	for name, next := range map[string]string{"the name": withDNS(only("other.test")), "the servers": only(svc), "everything": closed} {
		t.Run(name, func(t *testing.T) {
			w, server := newWorld(t), new(dnsServer)
			w.serveDNS(dnsAddress, server)
			w.echoAt(svcIP + ":443")
			w.put(withDNS(only(svc)))
			policy := policytest.Compile(t, w.profile, next)
			w.onDial(dnsAddress, func(context.Context) { assert.NoError(t, w.Apply(box, 9, policy)) })
			assert.Equal(t, name == "the servers", w.reaches(svcIP+":443", hello(svc)))
			assert.Empty(t, server.names())
		})
	}
}
