package egress_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// redirect adds rules to the Host's prerouting hook.
func redirect(t testing.TB, rules ...string) {
	t.Helper()
	_, err := netns.Host.Run("nft", "table inet redirects { chain in { type nat hook prerouting priority dstnat; "+strings.Join(rules, "; ")+"; }; }")
	require.NoError(t, err)
}

func descriptors(t testing.TB, pid int) int {
	t.Helper()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	require.NoError(t, err)
	return len(open)
}

// newNode is a world with the default Identify and Dialer, behind a real redirect
// of all the TCP and DNS that guests send. Its one guest is the sandbox box.
func newNode(t *testing.T, listenOn string) (*world, *internet.Internet, netns.Link) {
	netnstest.Require(t)
	w := newWorld(t, func(o *egress.Options) { o.Identify, o.Dialer = nil, nil })
	in, link := netnstest.Internet(t), netnstest.Guest(t, 0)
	w.Detach(box)
	require.NoError(t, w.Attach(box, link.PeerAddrs()))

	listener, err := net.Listen("tcp"+listenOn, ":15001")
	require.NoError(t, err)
	queries, err := net.ListenUDP("udp"+listenOn, &net.UDPAddr{Port: 15053})
	require.NoError(t, err)
	go func() { assert.NoError(t, w.Serve(listener)) }()
	go func() { assert.NoError(t, w.ServeDNS(queries)) }()
	redirect(t, `iifname "guest*" meta l4proto tcp redirect to :15001`, `iifname "guest*" udp dport 53 redirect to :15053`)
	return w, in, link
}

func TestBehindARedirectTheKernelTellsSandboxAndDestination(t *testing.T) {
	w, in, link := newNode(t, "")
	require.NoError(t, in.ServeEcho(":443"))
	require.NoError(t, in.ServeEcho(":7007"))
	require.NoError(t, w.Apply(box, 1, policytest.Compile(t, w.profile, only(svc, otherIP, "2001:db8::2"))))

	for address, entry := range map[string]string{otherIP + ":7007": otherIP, "[2001:db8::2]:7007": "2001:db8::2"} {
		assert.True(t, netnstest.Reaches(t, link.Peer, address))
		w.requireEvent(event(address, "", true, network.ReasonAllowOut, entry))
	}
	for _, address := range []string{"203.0.113.3:7007", "[2001:db8::3]:7007"} {
		assert.False(t, netnstest.Reaches(t, link.Peer, address))
		w.requireEvent(event(address, "", false, network.ReasonDenyOut, network.AllTraffic))
	}
	chosen := netnstest.Count(t, in.Namespace, netnstest.To("2001:db8::3"))
	require.NoError(t, echoes(netnstest.Dial(t, link.Peer, "tcp", "[2001:db8::3]:443"), clientHello(t, svc)))
	assert.Zero(t, chosen())

	assert.False(t, netnstest.Reaches(t, netnstest.Guest(t, 1).Peer, otherIP+":7007"), "a guest that is not attached")
}

func TestTheGatewayDoesNotDialItsOwnHost(t *testing.T) {
	w, in, link := newNode(t, "")
	require.NoError(t, netns.Host.IP("route add local 192.0.2.128/28 dev lo"))
	t.Cleanup(func() { require.NoError(t, netns.Host.IP("route del local 192.0.2.128/28 dev lo")) })
	service, err := net.Listen("tcp", ":443")
	require.NoError(t, err)
	defer service.Close()
	require.NoError(t, w.Apply(box, 1, policytest.Compile(t, w.profile, only(svc))))

	for _, own := range append(append(link.HostAddrs(), in.Uplink.HostAddrs()...), netip.MustParseAddr("192.0.2.130")) {
		w.zone.Set(svc, own.String())
		require.Error(t, echoes(netnstest.Dial(t, link.Peer, "tcp", svcIP+":443"), hello(svc)))
		w.requireEvent(event(netip.AddrPortFrom(own, 443).String(), svc, false, egress.ReasonLocal, ""))
	}
}

func TestARedirectedQueryIsAnsweredFromTheServersAddress(t *testing.T) {
	for name, listenOn := range map[string]string{"dual-stack socket": "", "IPv4 socket": "4"} {
		t.Run(name, func(t *testing.T) {
			w, in, link := newNode(t, listenOn)
			require.NoError(t, in.ServeDNS(dnsAddress, &w.zone))
			require.NoError(t, w.Apply(box, 1, policytest.Compile(t, w.profile, withDNS(only(svc)))))
			// Left to itself, the kernel would now answer from another address than the query reached.
			require.NoError(t, netns.Host.IP("route replace "+link.PeerAddrs()[0].String()+" dev "+link.Name+" src "+in.Uplink.HostAddrs()[0].String()))

			for _, conn := range []net.Conn{netnstest.Dial(t, link.Peer, "udp", dnsAddress), framedConn{netnstest.Dial(t, link.Peer, "tcp", dnsAddress)}} {
				assert.Len(t, ask(t, conn, query(svc)).Answers, 1)
				assert.Empty(t, ask(t, conn, query("other.test")).Answers)
			}
			assert.Equal(t, []string{svc, svc}, w.zone.Asked())
		})
	}
}

func TestAnIdleConnectionHoldsTwoDescriptorsAndAClosedOneNone(t *testing.T) {
	w, data := newWorld(t), noise(256<<10)
	w.echoAt(svcIP + ":443")
	w.put(only(svc))
	require.NoError(t, echoes(w.dial(svcIP+":443"), hello(svc)))
	const connections, ownEnds = 40, 2
	before := descriptors(t, os.Getpid()) + 1 // the poller of idle connections
	var conns []net.Conn
	for range connections {
		conn := w.stream(svcIP+":443", hello(svc))
		go func() { _, _ = conn.Write(data) }()
		_, err := io.ReadFull(conn, make([]byte, len(data)))
		require.NoError(t, err)
		conns = append(conns, conn)
	}
	eventually(t, func(c *assert.CollectT) {
		assert.LessOrEqual(c, descriptors(t, os.Getpid()), before+connections*(ownEnds+2), "pipes are given up")
	})
	for _, conn := range conns {
		require.NoError(t, conn.Close())
	}
	for i := range 1000 {
		require.Equal(t, i%2 == 0, w.reaches(svcIP+":443", hello([]string{svc, "other.test"}[i%2])))
	}
	eventually(t, func(c *assert.CollectT) { assert.LessOrEqual(c, descriptors(t, os.Getpid()), before) })
}

func TestStalledDownloadsHoldABoundedNumberOfPipes(t *testing.T) {
	w, data := newWorld(t), noise(1<<20)
	w.serve(svcIP+":7", func(conn net.Conn) {
		for err := error(nil); err == nil; {
			_, err = conn.Write(data)
		}
	})
	w.put(open)
	const streams, socketsEach, pipeEnds = 24, 4, 32
	before := descriptors(t, os.Getpid())
	for range 2 { // the second round needs the pipes of the first
		var conns []net.Conn
		for range streams {
			conn := w.dial(svcIP + ":7")
			_, err := io.ReadFull(conn, make([]byte, len(data)))
			require.NoError(t, err)
			conns = append(conns, conn)
		}
		extra := descriptors(t, os.Getpid()) - before - streams*socketsEach
		assert.Positive(t, extra)
		assert.LessOrEqual(t, extra, pipeEnds+1, "and the poller of idle connections")
		for _, conn := range conns {
			require.NoError(t, conn.Close())
		}
		eventually(t, func(c *assert.CollectT) { assert.LessOrEqual(c, descriptors(t, os.Getpid()), before) })
	}
}
