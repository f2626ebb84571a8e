// Package internet builds a small internet in a network namespace: one machine
// that has every documentation address, and servers to run on it.
package internet

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"

	"github.com/e2bnet/e2bnet/internal/netns"
)

// Ranges returns the addresses at which the internet answers. The other
// documentation ranges, 192.0.2.0/24 and 2001:db8:f000::/36, are for links.
func Ranges() []netip.Prefix {
	return []netip.Prefix{
		netip.MustParsePrefix("198.51.100.0/24"),
		netip.MustParsePrefix("203.0.113.0/24"),
		netip.MustParsePrefix("2001:db8::/33"),
	}
}

// Internet is the namespace, to which the Host routes [Ranges] and nothing else.
type Internet struct {
	netns.Namespace
	// Uplink joins it to the Host.
	Uplink netns.Link

	mu      sync.Mutex
	open    map[io.Closer]struct{} // nil once closed
	servers sync.WaitGroup
}

// New builds the internet and makes the Host a router. There can be one at a
// time, and only after [netns.Isolate].
func New() (*Internet, error) {
	if !netns.Isolated() {
		return nil, errors.New("internet: refusing to change the machine's own network")
	}
	ns, err := netns.Add("internet")
	if err != nil {
		return nil, err
	}
	in := In(ns)
	in.Uplink = netns.Link{
		Name: "uplink", Peer: ns,
		Subnets: []netip.Prefix{netip.MustParsePrefix("192.0.2.252/30"), netip.MustParsePrefix("2001:db8:ffff::/64")},
	}
	if err := in.connect(); err != nil {
		return nil, errors.Join(err, in.Close())
	}
	return in, nil
}

// In runs servers in a namespace that already has its addresses and routes.
func In(ns netns.Namespace) *Internet {
	return &Internet{Namespace: ns, open: map[io.Closer]struct{}{}}
}

func (in *Internet) connect() error {
	if err := errors.Join(netns.Host.Forward(), in.Uplink.Create(), in.Uplink.Up()); err != nil {
		return err
	}
	var local, routes []string
	for _, prefix := range Ranges() {
		via := in.Uplink.PeerAddrs()[0]
		if prefix.Addr().Is6() {
			via = in.Uplink.PeerAddrs()[1]
		}
		local = append(local, "route add local "+prefix.String()+" dev lo")
		routes = append(routes, "route add "+prefix.String()+" via "+via.String())
	}
	return errors.Join(in.Sysctl("ipv6/ip_nonlocal_bind", "1"), in.IP(local...), netns.Host.IP(routes...))
}

// Close stops every server, and removes the namespace and its link.
func (in *Internet) Close() error {
	in.mu.Lock()
	open := in.open
	in.open = nil
	in.mu.Unlock()
	for closer := range open {
		_ = closer.Close()
	}
	in.servers.Wait()
	return errors.Join(in.Uplink.Delete(), in.Delete())
}

// run calls serve in a goroutine. The closer, which must make serve return, is
// closed afterwards or by Close.
func (in *Internet) run(closer io.Closer, serve func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.open == nil {
		_ = closer.Close()
		return
	}
	in.open[closer] = struct{}{}
	in.servers.Go(func() {
		serve()
		_ = closer.Close()
		in.mu.Lock()
		defer in.mu.Unlock()
		delete(in.open, closer)
	})
}

// ServeTCP gives each connection to handle, and then closes it. An address such
// as ":7" stands for all of the internet's.
func (in *Internet) ServeTCP(address string, handle func(net.Conn)) error {
	listener, err := in.Listen(address)
	if err != nil {
		return err
	}
	in.run(listener, func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			in.run(conn, func() { handle(conn) })
		}
	})
	return nil
}

// ServeUDP sends back what answer returns for each datagram, unless that is nil.
// An address such as ":7" stands for all of the internet's.
func (in *Internet) ServeUDP(address string, answer func([]byte) []byte) error {
	packets, err := in.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	conn := packets.(*net.UDPConn)
	if err := reportDestinations(conn); err != nil {
		return errors.Join(err, conn.Close())
	}
	in.run(conn, func() {
		data, destination := make([]byte, 1<<16), make([]byte, 128)
		for {
			n, m, _, from, err := conn.ReadMsgUDPAddrPort(data, destination)
			if err != nil {
				return
			}
			if reply := answer(data[:n]); reply != nil {
				// Passing the destination back makes it the reply's source.
				_, _, _ = conn.WriteMsgUDPAddrPort(reply, destination[:m], from)
			}
		}
	})
	return nil
}

// ServeEcho sends back all that arrives over TCP or UDP.
func (in *Internet) ServeEcho(address string) error {
	return errors.Join(
		in.ServeTCP(address, func(conn net.Conn) { _, _ = io.Copy(conn, struct{ io.Reader }{conn}) }),
		in.ServeUDP(address, func(data []byte) []byte { return data }),
	)
}
