package egress_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

const (
	dnsIP      = "198.51.100.53"
	dnsAddress = dnsIP + ":53"
)

func withDNS(body string) string { return with(body, `"dnsServers":["`+dnsIP+`"]`) }

// dnsServer gives every name the address svcIP.
type dnsServer struct {
	queries record[dnsmessage.Message]
	// forged makes a wrong response from the right one, to be sent first over UDP.
	forged func(*dnsmessage.Message)
	// edit changes each response.
	edit func(*dnsmessage.Message)
}

func (s *dnsServer) names() (names []string) {
	for _, query := range s.queries.all() {
		names = append(names, query.Questions[0].Name.String())
	}
	return names
}

func (s *dnsServer) respond(packed []byte, change func(*dnsmessage.Message)) []byte {
	var query, m dnsmessage.Message
	if query.Unpack(packed) != nil || m.Unpack(packed) != nil {
		return nil
	}
	m.Response, m.RecursionAvailable = true, true
	if change != nil {
		change(&m)
	} else if s.queries.add(query); m.Questions[0].Type == dnsmessage.TypeA {
		m.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.AResource{A: netip.MustParseAddr(svcIP).As4()},
		}}
	}
	if s.edit != nil {
		s.edit(&m)
	}
	packed, _ = m.Pack()
	return packed
}

func listenUDP(t *testing.T, address string) *net.UDPConn {
	conn, err := net.ListenPacket("udp", address)
	require.NoError(t, err)
	return conn.(*net.UDPConn)
}

func (w *world) serveDNS(address string, s *dnsServer) {
	w.serve(address, func(conn net.Conn) {
		if query, err := (framedConn{conn}).next(); err == nil {
			_, _ = framedConn{conn}.Write(s.respond(query, nil))
		}
	})
	conn := listenUDP(w.t, "127.0.0.1:0")
	w.t.Cleanup(func() { _ = conn.Close() })
	w.servers.Store("udp "+address, conn.LocalAddr().String())
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			if s.forged != nil {
				_, _ = conn.WriteTo(s.respond(buffer[:n], s.forged), from)
			}
			_, _ = conn.WriteTo(s.respond(buffer[:n], nil), from)
		}
	}()
}

// framedConn carries one DNS message in each read and write, as UDP does.
type framedConn struct{ net.Conn }

func (c framedConn) Write(message []byte) (int, error) { return c.Conn.Write(vector(message)) }

func (c framedConn) Read(buffer []byte) (int, error) {
	message, err := c.next()
	return copy(buffer, message), err
}

func (c framedConn) next() ([]byte, error) {
	var size uint16
	if err := binary.Read(c.Conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	message := make([]byte, size)
	_, err := io.ReadFull(c.Conn, message)
	return message, err
}

// dialDNS returns a guest's socket whose queries reach the filter.
func (w *world) dialDNS(protocol string) net.Conn {
	if protocol == "tcp" {
		return framedConn{w.dial(dnsAddress)}
	}
	filter := listenUDP(w.t, "127.0.0.1:0")
	go func() { assert.NoError(w.t, w.ServeDNS(filter)) }()
	conn, err := net.Dial("udp", filter.LocalAddr().String())
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(w.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func query(name string) dnsmessage.Message {
	return dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 0x1234, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name + "."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}},
	}
}

func post(t *testing.T, conn net.Conn, m dnsmessage.Message, trailing ...byte) {
	t.Helper()
	packed, err := m.Pack()
	require.NoError(t, err)
	_, err = conn.Write(append(packed, trailing...))
	require.NoError(t, err)
}

func ask(t *testing.T, conn net.Conn, m dnsmessage.Message, trailing ...byte) (response dnsmessage.Message) {
	t.Helper()
	post(t, conn, m, trailing...)
	buffer := make([]byte, 4096)
	n, err := conn.Read(buffer)
	require.NoError(t, err)
	require.NoError(t, response.Unpack(buffer[:n]))
	require.Equal(t, m.ID, response.ID)
	return response
}

func queryEvent(name string, allowed bool, reason network.Reason, entry string) egress.Event {
	e := event(dnsAddress, name, allowed, reason, entry)
	e.Destination.Protocol = network.ProtocolDNS
	return e
}

func overUDPAndTCP(t *testing.T, test func(*testing.T, *world, *dnsServer, net.Conn)) {
	for _, protocol := range []string{"udp", "tcp"} {
		t.Run(protocol, func(t *testing.T) {
			w, server := newWorld(t), new(dnsServer)
			w.serveDNS(dnsAddress, server)
			w.put(withDNS(only(svc, "*.example.com")))
			test(t, w, server, w.dialDNS(protocol))
		})
	}
}

func TestOnlyAllowedNamesAreLookedUp(t *testing.T) {
	overUDPAndTCP(t, func(t *testing.T, w *world, server *dnsServer, conn net.Conn) {
		for _, name := range []string{svc, "SvC.eXample.ORG", "a.b.example.com"} {
			response := ask(t, conn, query(name))
			assert.Equal(t, query(name).Questions, response.Questions, "the guest's own spelling")
			require.Len(t, response.Answers, 1)
			assert.Equal(t, &dnsmessage.AResource{A: netip.MustParseAddr(svcIP).As4()}, response.Answers[0].Body)
		}
		for _, name := range []string{"data.other.test", "example.com", "badexample.com", "data." + svc, "x/y z.example.com", svc + ":53", "ｓvc.example.org", ""} {
			response := ask(t, conn, query(name))
			assert.Equal(t, dnsmessage.RCodeNameError, response.RCode, name)
			assert.Equal(t, query(name).Questions, response.Questions)
		}
		assert.Equal(t, []string{svc + ".", svc + ".", "a.b.example.com."}, server.names())
		assert.Len(t, w.events.all(), 11)
		w.requireEvent(queryEvent("a.b.example.com", true, network.ReasonAllowOut, "*.example.com"))
		w.requireEvent(queryEvent("data.other.test", false, network.ReasonDNSFilter, ""))

		w.put(withDNS(only("*.example.com")))
		assert.Equal(t, dnsmessage.RCodeNameError, ask(t, conn, query(svc)).RCode, "an update holds from the next query")
	})
}

func TestNothingButTheQuestionLeaves(t *testing.T) {
	overUDPAndTCP(t, func(t *testing.T, _ *world, server *dnsServer, conn net.Conn) {
		data := dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: dnsmessage.MustNewName("data.test."), Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.TXTResource{TXT: []string{"data"}},
		}
		edns := dnsmessage.Resource{Body: &dnsmessage.OPTResource{Options: []dnsmessage.Option{{Code: 10, Data: []byte("data....")}}}}
		require.NoError(t, edns.Header.SetEDNS0(4000, dnsmessage.RCodeSuccess, true))
		stuffed := query(svc)
		stuffed.Answers, stuffed.Authorities, stuffed.Additionals = []dnsmessage.Resource{data}, []dnsmessage.Resource{data}, []dnsmessage.Resource{edns, data}
		ids := map[uint16]bool{}
		for range 4 {
			require.Len(t, ask(t, conn, stuffed, []byte("data")...).Answers, 1)
		}
		for _, seen := range server.queries.all() {
			ids[seen.ID] = true
			assert.Empty(t, append(seen.Answers, seen.Authorities...))
			require.Len(t, seen.Additionals, 1)
			assert.Empty(t, seen.Additionals[0].Body.(*dnsmessage.OPTResource).Options)
			assert.EqualValues(t, 1232, seen.Additionals[0].Header.Class)
			assert.True(t, seen.Additionals[0].Header.DNSSECAllowed())
		}
		assert.Greater(t, len(ids), 1, "the ID is not the guest's")
	})
}

func TestOnlyPlainQueriesPass(t *testing.T) {
	overUDPAndTCP(t, func(t *testing.T, _ *world, server *dnsServer, conn net.Conn) {
		for what, change := range map[string]func(*dnsmessage.Message){
			"two questions":   func(m *dnsmessage.Message) { m.Questions = append(m.Questions, query("data.test").Questions...) },
			"no question":     func(m *dnsmessage.Message) { m.Questions = nil },
			"an update":       func(m *dnsmessage.Message) { m.OpCode = 5 },
			"another class":   func(m *dnsmessage.Message) { m.Questions[0].Class = dnsmessage.ClassCHAOS },
			"a zone transfer": func(m *dnsmessage.Message) { m.Questions[0].Type = dnsmessage.TypeAXFR },
		} {
			m := query(svc)
			change(&m)
			assert.Equal(t, dnsmessage.RCodeRefused, ask(t, conn, m).RCode, what)
		}
		assert.Empty(t, server.names())
	})
}

func TestAMessageThatIsNotAQueryGetsNoResponse(t *testing.T) {
	w := newWorld(t)
	w.put(withDNS(only(svc)))
	response := query(svc)
	response.ID, response.Response = 1, true
	udp, tcp := w.dialDNS("udp"), w.dialDNS("tcp")
	_, err := udp.Write(ping)
	require.NoError(t, err)
	post(t, udp, response)
	assert.Equal(t, dnsmessage.RCodeNameError, ask(t, udp, query("other.test")).RCode, "the first response, so the filter still works")
	post(t, tcp, response)
	netnstest.RequireEnded(t, tcp)
	assert.Empty(t, w.dials.all())
}

func TestAnIdleDNSConnectionIsClosed(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) { o.HelloTimeout = 10 * time.Millisecond })
	w.put(withDNS(only(svc)))
	netnstest.RequireEnded(t, w.dial(dnsAddress))
}

func TestShutdownClosesAnIdleDNSConnection(t *testing.T) {
	overUDPAndTCP(t, func(t *testing.T, w *world, _ *dnsServer, conn net.Conn) {
		ask(t, conn, query(svc))
		require.NoError(t, w.Shutdown(deadline(t)))
	})
}

func TestAResponseToAnotherQueryIsIgnored(t *testing.T) {
	for what, forged := range map[string]func(*dnsmessage.Message){
		"ID":   func(m *dnsmessage.Message) { m.ID++ },
		"name": func(m *dnsmessage.Message) { m.Questions = query("abc.example.org").Questions },
		"type": func(m *dnsmessage.Message) { m.Questions[0].Type = dnsmessage.TypeTXT },
	} {
		t.Run(what, func(t *testing.T) {
			w := newWorld(t)
			w.serveDNS(dnsAddress, &dnsServer{forged: forged})
			w.put(withDNS(only(svc)))
			assert.Len(t, ask(t, w.dialDNS("udp"), query(svc)).Answers, 1)
		})
	}
}

func TestDNSServersAreTriedInOrder(t *testing.T) {
	w := newWorld(t)
	w.put(with(only(svc), `"dnsServers":["198.51.100.54","`+dnsIP+`"]`))
	conn := w.dialDNS("udp")
	assert.Equal(t, dnsmessage.RCodeServerFailure, ask(t, conn, query(svc)).RCode)
	assert.Equal(t, []string{"198.51.100.54:53", dnsAddress}, w.dials.all())
	w.serveDNS(dnsAddress, new(dnsServer))
	assert.Len(t, ask(t, conn, query(svc)).Answers, 1)
}

func TestWithNoNameAllowedNoResolverIsReachable(t *testing.T) {
	w := newWorld(t)
	conn := w.dialDNS("udp")
	assert.Equal(t, dnsmessage.RCodeNameError, ask(t, conn, query(svc)).RCode, "before the first policy")
	for _, body := range []string{withDNS(`{"allow_internet_access":false}`), with(only(svc), `"dnsServers":[]`)} {
		w.put(body)
		assert.Equal(t, dnsmessage.RCodeNameError, ask(t, conn, query(svc)).RCode)
		requireReset(t, w.dial(dnsAddress))
	}
	assert.Empty(t, w.dials.all())
}

func TestAQueryFromNoSandboxIsDropped(t *testing.T) {
	w := newWorld(t)
	w.Detach(box)
	post(t, w.dialDNS("udp"), query(svc))
	w.requireEvent(egress.Event{
		Destination: network.Destination{Addr: netip.AddrPortFrom(netip.Addr{}, 53), Host: svc, Protocol: network.ProtocolDNS},
		Decision:    network.Decision{Reason: network.ReasonNoPolicy},
	})
}

func TestUnansweredQueriesCountAgainstTheLimit(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) { o.MaxConnections = 1 })
	w.onDial(dnsAddress, func(context.Context) { <-t.Context().Done() })
	w.put(withDNS(only(svc)))
	conn := w.dialDNS("udp")
	post(t, conn, query(svc))
	assert.Equal(t, dnsmessage.RCodeServerFailure, ask(t, conn, query(svc)).RCode)
	require.Len(t, w.events.all(), 1)
	assert.Equal(t, egress.ReasonLimit, w.events.all()[0].Decision.Reason)
	assert.Equal(t, dnsmessage.RCodeNameError, ask(t, conn, query("other.test")).RCode, "a denial does not count")
}

func TestANameDroppedDuringTheDialIsNotAsked(t *testing.T) {
	overUDPAndTCP(t, func(t *testing.T, w *world, server *dnsServer, conn net.Conn) {
		next := policytest.Compile(t, w.profile, withDNS(only("other.test")))
		w.onDial(dnsAddress, func(context.Context) { assert.NoError(t, w.Apply(box, 9, next)) })
		assert.Equal(t, dnsmessage.RCodeNameError, ask(t, conn, query(svc)).RCode)
		assert.Empty(t, server.names())
	})
}

func TestDNSServersAreOpenOnPort53Alone(t *testing.T) {
	for _, filtered := range []bool{false, true} {
		t.Run(map[bool]string{false: "off", true: "on"}[filtered], func(t *testing.T) {
			w := newWorld(t, func(o *egress.Options) { o.UnfilteredDNS = !filtered })
			w.echoAt(dnsIP+":853", dnsIP+":443")
			w.put(withDNS(only(svc)))
			assert.False(t, w.reaches(dnsIP+":853", hello("dns.test")))
			assert.False(t, w.reaches(dnsIP+":443", hello("dns.test")))
			w.put(withDNS(only(svc, dnsIP)))
			assert.True(t, w.reaches(dnsIP+":853", ping), "unless allowOut lists them")
		})
	}
}

func TestTheFilterEndsAnUnfilteredConnectionToItsServer(t *testing.T) {
	w := newWorld(t)
	w.echoAt(dnsAddress)
	w.put(open)
	conn := w.stream(dnsAddress, ping)
	w.put(withDNS(only(svc)))
	requireReset(t, conn)
}

func TestDNSOverTCPGoesThroughTheProxy(t *testing.T) {
	w := newWorld(t)
	targets := w.serveSOCKS(nil)
	w.serveDNS(dnsAddress, new(dnsServer))
	w.put(with(withDNS(only(svc)), viaProxy))
	assert.Len(t, ask(t, w.dialDNS("tcp"), query(svc)).Answers, 1)
	assert.Equal(t, []string{dnsAddress}, targets.all())
	w.requireOnlyTheProxyDialed()
}

func unfilteredDNS(o *egress.Options) { o.UnfilteredDNS = true }

func TestServeDNSNeedsTheFilter(t *testing.T) {
	conn := listenUDP(t, "127.0.0.1:0")
	require.ErrorContains(t, newWorld(t, unfilteredDNS).ServeDNS(conn), "remove Options.UnfilteredDNS")
	assert.ErrorIs(t, conn.Close(), net.ErrClosed)
}
