package egress_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// newCachingWorld resolves names over UDP, with a TTL of five minutes.
func newCachingWorld(t *testing.T) *world {
	resolver := &net.Resolver{}
	w := newWorld(t, func(o *egress.Options) { o.Resolver = resolver })
	server := listenUDP(t, "127.0.0.1:0")
	t.Cleanup(func() { _ = server.Close() })
	resolver.Dial = func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", server.LocalAddr().String())
	}
	go func() {
		for buffer := make([]byte, 1500); ; {
			n, from, err := server.ReadFrom(buffer)
			var m dnsmessage.Message
			if err != nil || m.Unpack(w.zone.Respond(buffer[:n])) != nil {
				return
			}
			for i := range m.Answers {
				m.Answers[i].Header.TTL = 300
			}
			response, _ := m.Pack()
			_, _ = server.WriteTo(response, from)
		}
	}()
	w.echoAt(svcIP+":443", otherIP+":443")
	return w
}

// lookupsOf counts an A and an AAAA query as one lookup.
func (w *world) lookupsOf(name string) int {
	return len(slices.DeleteFunc(w.zone.Asked(), func(asked string) bool { return asked != name })) / 2
}

func TestACachedAddressIsCheckedAtEachDial(t *testing.T) {
	w := newCachingWorld(t)
	w.put(only(svc))
	for range 3 {
		require.True(t, w.reaches(otherIP+":443", hello(svc)))
	}

	require.NoError(t, w.Attach(neighbor, addrs(svcIP)))
	assert.False(t, w.reaches(otherIP+":443", hello(svc)))
	w.requireEvent(event(svcIP+":443", svc, false, egress.ReasonLocal, ""))
	w.Detach(neighbor)

	w.put(only("other.test"))
	assert.False(t, w.reaches(otherIP+":443", hello(svc)))
	w.requireEvent(event(otherIP+":443", svc, false, network.ReasonDenyOut, network.AllTraffic))

	assert.Len(t, w.dials.all(), 3)
	assert.Equal(t, 1, w.lookupsOf(svc))
}

func TestSandboxesShareNoCachedLookups(t *testing.T) {
	w := newCachingWorld(t)
	w.put(only(svc))
	w.putFor(neighbor, only("*.example.org"))
	reached := func(id, name string) string {
		conn := w.dialAs(id, "203.0.113.9:443")
		defer conn.Close()
		require.NoError(t, echoes(conn, hello(name)))
		dials := w.dials.all()
		return netip.MustParseAddrPort(dials[len(dials)-1]).Addr().String()
	}
	assert.Equal(t, svcIP, reached(box, svc))
	w.zone.Set(svc, otherIP)
	assert.Equal(t, otherIP, reached(neighbor, svc))

	for i := range 40 { // more addresses than a cache holds
		name := fmt.Sprintf("n%d.example.org", i)
		w.zone.Set(name, slices.Repeat([]string{otherIP}, 16)...)
		reached(neighbor, name)
	}
	assert.Equal(t, svcIP, reached(box, svc))
	assert.Equal(t, 2, w.lookupsOf(svc))
	reached(neighbor, svc)
	assert.Equal(t, 3, w.lookupsOf(svc), "the neighbor has evicted only its own names")

	w.Detach(box)
	w.put(only(svc))
	assert.Equal(t, otherIP, reached(box, svc), "the next user of an ID starts with an empty cache")
}
