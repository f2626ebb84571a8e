package egress_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
	"github.com/e2bnet/e2bnet/network/egress"
)

func withEDNS(t *testing.T, m dnsmessage.Message) dnsmessage.Message {
	edns := dnsmessage.Resource{Body: &dnsmessage.OPTResource{}}
	require.NoError(t, edns.Header.SetEDNS0(1232, dnsmessage.RCodeSuccess, false))
	m.Additionals = []dnsmessage.Resource{edns}
	return m
}

func resolves(t *testing.T, conn net.Conn, name string) bool {
	t.Helper()
	return ask(t, conn, query(name)).RCode == dnsmessage.RCodeSuccess
}

func TestADeniedNameGetsNXDOMAINThatCannotBeCached(t *testing.T) {
	overUDPAndTCP(t, func(t *testing.T, _ *world, _ *dnsServer, conn net.Conn) {
		response := ask(t, conn, query("other.test"))
		assert.Equal(t, dnsmessage.RCodeNameError, response.RCode)
		assert.True(t, response.RecursionAvailable)
		require.Len(t, response.Authorities, 1)
		assert.Zero(t, response.Authorities[0].Header.TTL)
		assert.Zero(t, response.Authorities[0].Body.(*dnsmessage.SOAResource).MinTTL)
		assert.Empty(t, response.Additionals, "the query had no EDNS")

		response = ask(t, conn, withEDNS(t, query("other.test")))
		require.Len(t, response.Additionals, 1)
		options := response.Additionals[0].Body.(*dnsmessage.OPTResource).Options
		require.Len(t, options, 1)
		assert.EqualValues(t, 15, options[0].Code, "an extended DNS error")
		assert.Equal(t, []byte{0, 15}, options[0].Data[:2], "Blocked")
	})
}

func TestTheParentOfAnAllowedNameExistsForAResolverThatWalksTheTree(t *testing.T) {
	overUDPAndTCP(t, func(t *testing.T, w *world, server *dnsServer, conn net.Conn) {
		askNS := func(name string) dnsmessage.RCode {
			m := query(name)
			m.Questions[0].Type = dnsmessage.TypeNS
			response := ask(t, conn, m)
			assert.Empty(t, response.Answers)
			return response.RCode
		}
		for _, parent := range []string{"example.org", "ORG", "example.com", ""} {
			assert.Equal(t, dnsmessage.RCodeSuccess, askNS(parent), parent)
		}
		for _, other := range []string{"ample.org", "net", "a." + svc, "x y.org"} {
			assert.Equal(t, dnsmessage.RCodeNameError, askNS(other), other)
		}
		w.put(withDNS(only("a.example.net")))
		assert.Equal(t, dnsmessage.RCodeNameError, askNS("org"))
		assert.Equal(t, dnsmessage.RCodeSuccess, askNS("net"))
		assert.Empty(t, server.names())
	})
}

// cnames returns a server that adds CNAME records, each written "owner target",
// to its response for a name.
func cnames(byQuestion map[string][]string) *dnsServer {
	return &dnsServer{edit: func(m *dnsmessage.Message) {
		for _, text := range byQuestion[strings.TrimSuffix(m.Questions[0].Name.String(), ".")] {
			owner, target, _ := strings.Cut(text, " ")
			m.Answers = append(m.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: dnsmessage.MustNewName(owner + "."), Class: dnsmessage.ClassINET},
				Body:   &dnsmessage.CNAMEResource{CNAME: dnsmessage.MustNewName(target + ".")},
			})
		}
	}}
}

func TestTheTargetsOfAnAllowedCNAMEResolve(t *testing.T) {
	for _, protocol := range []string{"udp", "tcp"} {
		t.Run(protocol, func(t *testing.T) {
			w := newWorld(t)
			w.serveDNS(dnsAddress, cnames(map[string][]string{
				svc:           {"edge.test second.test", "unrelated.test stray.test", "SVC.example.org Edge.test", "second.test edge.test"},
				"second.test": {"second.test third.test"},
			}))
			w.echoAt(svcIP + ":443")
			w.zone.Set("edge.test", svcIP)
			w.put(withDNS(only(svc, "kept.test")))
			conn := w.dialDNS(protocol)
			assert.False(t, resolves(t, conn, "edge.test"), "before the allowed name was looked up")

			for _, name := range []string{svc, "edge.test", "second.test", "third.test"} {
				assert.True(t, resolves(t, conn, name), name)
			}
			for _, name := range []string{"unrelated.test", "stray.test", "data.edge.test"} {
				assert.False(t, resolves(t, conn, name), name)
			}
			assert.False(t, w.reaches(svcIP+":443", hello("edge.test")), "a target opens no connection")

			w.putFor("neighbor", withDNS(only(svc)))
			assert.False(t, resolves(t, framedConn{w.dialAs("neighbor", dnsAddress)}, "edge.test"))

			w.put(withDNS(only(svc)))
			assert.True(t, resolves(t, conn, "third.test"), "an update kept the allowed name")
			w.put(withDNS(only("kept.test")))
			assert.False(t, resolves(t, conn, "edge.test"))
			assert.False(t, resolves(t, conn, "third.test"))
		})
	}
}

func TestAFailingFirstServerDoesNotFailALookup(t *testing.T) {
	const first = "198.51.100.54"
	for what, breakServer := range map[string]func(*world){
		"silent":  func(w *world) { w.onDial(first+":53", func(ctx context.Context) { <-ctx.Done() }) },
		"refuses": func(w *world) { w.serveDNS(first+":53", respondsWith(dnsmessage.RCodeRefused)) },
		"fails":   func(w *world) { w.serveDNS(first+":53", respondsWith(dnsmessage.RCodeServerFailure)) },
	} {
		for _, protocol := range []string{"udp", "tcp"} {
			t.Run(what+" over "+protocol, func(t *testing.T) {
				w := newWorld(t)
				breakServer(w)
				w.serveDNS(dnsAddress, new(dnsServer))
				w.put(with(only(svc), `"dnsServers":["`+first+`","`+dnsIP+`"]`))
				conn := w.dialDNS("udp")
				if protocol == "tcp" {
					conn = framedConn{w.dial(first + ":53")}
				}
				assert.True(t, resolves(t, conn, svc))
			})
		}
	}
}

func respondsWith(code dnsmessage.RCode) *dnsServer {
	return &dnsServer{edit: func(m *dnsmessage.Message) { m.RCode, m.Answers = code, nil }}
}

func TestASlowServerIsStillAwaitedWhileTheNextIsAsked(t *testing.T) {
	w := newWorld(t)
	const second = "198.51.100.54"
	asked := make(chan struct{})
	w.serveDNS(dnsAddress, &dnsServer{edit: func(*dnsmessage.Message) { <-asked }})
	w.onDial(second+":53", func(context.Context) { close(asked) })
	w.put(with(only(svc), `"dnsServers":["`+dnsIP+`","`+second+`"]`))
	assert.True(t, resolves(t, w.dialDNS("udp"), svc))
}

func TestLookupsShareAFewUpstreamSockets(t *testing.T) {
	const bursts, burst = 20, 50
	w, server := newWorld(t), new(dnsServer)
	w.serveDNS(dnsAddress, server)
	w.put(withDNS(only("*.example.com")))
	conn, buffer := w.dialDNS("udp"), make([]byte, 512)
	for range bursts {
		for id := range uint16(burst) {
			m := query(fmt.Sprintf("n%d.example.com", id))
			m.ID = id
			post(t, conn, m)
		}
		for range burst {
			n, err := conn.Read(buffer)
			require.NoError(t, err)
			var m dnsmessage.Message
			require.NoError(t, m.Unpack(buffer[:n]))
			require.Len(t, m.Answers, 1)
			require.Equal(t, fmt.Sprintf("n%d.example.com.", m.ID), m.Answers[0].Header.Name.String())
		}
	}
	assert.Less(t, len(w.dials.all()), 30)
	assert.Greater(t, len(w.dials.all()), 5, "the source port changes")
	ids := map[uint16]bool{}
	for _, seen := range server.queries.all() {
		ids[seen.ID>>8] = true
	}
	assert.Greater(t, len(ids), 200, "the IDs are spread over their whole range")
}

// dialDNSFrom returns the socket of another sandbox to the filter that conn uses.
func (w *world) dialDNSFrom(id, addr, body string, conn net.Conn) net.Conn {
	require.NoError(w.t, w.Attach(id, addrs(addr)))
	require.NoError(w.t, w.Apply(id, 1, policytest.Compile(w.t, w.profile, body)))
	other, err := net.DialUDP("udp", &net.UDPAddr{IP: net.ParseIP(addr)}, conn.RemoteAddr().(*net.UDPAddr))
	if err != nil {
		testenv.Missing(w.t, "loopback has only one address: "+err.Error())
	}
	w.t.Cleanup(func() { _ = other.Close() })
	require.NoError(w.t, other.SetDeadline(time.Now().Add(patience)))
	return other
}

func TestSandboxesShareNoUpstreamSocket(t *testing.T) {
	w := newWorld(t)
	w.serveDNS(dnsAddress, new(dnsServer))
	w.put(withDNS(only(svc)))
	conn := w.dialDNS("udp")
	neighbor := w.dialDNSFrom("neighbor", "127.0.0.2", withDNS(only(svc)), conn)
	assert.True(t, resolves(t, conn, svc))
	assert.True(t, resolves(t, neighbor, svc))
	assert.Len(t, w.dials.all(), 2)
}

func TestABacklogOfDeniedQueriesDelaysNoOtherLookup(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) {
		o.OnDecision = func(e egress.Event) {
			if e.SandboxID == box && !e.Decision.Allowed {
				<-t.Context().Done()
			}
		}
	})
	w.serveDNS(dnsAddress, new(dnsServer))
	w.put(withDNS(only(svc)))
	conn := w.dialDNS("udp")
	neighbor := w.dialDNSFrom("neighbor", "127.0.0.2", withDNS(only(svc)), conn)
	for range 30 {
		for range 50 {
			post(t, conn, query("other.test"))
		}
		require.True(t, resolves(t, neighbor, svc))
		require.False(t, resolves(t, neighbor, "other.test"))
	}
	eventually(t, func(c *assert.CollectT) {
		post(t, conn, query(svc))
		require.NoError(c, conn.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
		_, err := conn.Read(make([]byte, 512))
		require.NoError(c, err, "the guest's own allowed lookups work again after its flood")
	})
}
