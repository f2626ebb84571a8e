package enforce

import (
	"context"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"
)

// Nameserver is the address to which the command sends its lookups. No real server has it.
var Nameserver = netip.AddrFrom4([4]byte{192, 0, 0, 53})

// DNS says how the machine looks names up.
type DNS struct {
	Servers []netip.AddrPort
	// Chosen says that Servers are the user's, and not the system's.
	Chosen bool
	Search []string
	// Hosts has the lines of /etc/hosts that the command does not get. Its lookups of
	// them must reach the DNS filter, which otherwise cannot tell a connection's name.
	Hosts map[string][]netip.Addr
}

// machineDialer makes the gateway's connections. A policy's DNS servers must be IPv4
// addresses on port 53, so the gateway knows the machine's by stand-ins, from Nameserver up.
type machineDialer struct {
	machine confine.Network
	dns     DNS
	servers []dnsServer
}

type dnsServer struct {
	standIn netip.Addr
	network confine.Network
	address string
}

func (d DNS) start(machine confine.Network) (*machineDialer, error) {
	dialer, standIn := &machineDialer{machine: machine, dns: d}, Nameserver
	add := func(network confine.Network, address string) {
		dialer.servers, standIn = append(dialer.servers, dnsServer{standIn, network, address}), standIn.Next()
	}
	if len(d.Hosts) > 0 && machine != nil {
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopbacks[0], 0)))
		if err != nil {
			return nil, err
		}
		go d.serveHosts(conn)
		add(nil, conn.LocalAddr().String())
	}
	for _, server := range d.Servers {
		add(machine, server.String())
	}
	return dialer, nil
}

func (d *machineDialer) standIns() (addrs []netip.Addr) {
	for _, server := range d.servers {
		addrs = append(addrs, server.standIn)
	}
	return addrs
}

func (d *machineDialer) DialContext(ctx context.Context, protocol, address string) (net.Conn, error) {
	to, _ := netip.ParseAddrPort(address)
	for _, server := range d.servers {
		if to == netip.AddrPortFrom(server.standIn, 53) {
			return server.network.DialContext(ctx, protocol, server.address)
		}
	}
	return d.machine.DialContext(ctx, protocol, address)
}

// resolver is for the gateway's own lookups.
func (d *machineDialer) resolver() *net.Resolver {
	if d.machine == nil && !d.dns.Chosen {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, address string) (net.Conn, error) {
		if d.dns.Chosen {
			address = d.dns.Servers[0].String()
		}
		return d.machine.DialContext(ctx, protocol, address)
	}}
}

// serveHosts refuses a query for any other name, so that the filter asks the next server.
func (d DNS) serveHosts(conn *net.UDPConn) {
	for buffer := make([]byte, 4096); ; {
		n, from, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		var m dnsmessage.Message
		if m.Unpack(buffer[:n]) != nil || len(m.Questions) != 1 {
			continue
		}
		q := m.Questions[0]
		addrs := d.Hosts[strings.ToLower(strings.TrimSuffix(q.Name.String(), "."))]
		if m.Response, m.RecursionAvailable, m.Additionals = true, true, nil; addrs == nil {
			m.RCode = dnsmessage.RCodeRefused
		}
		for _, addr := range addrs {
			header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 60}
			if q.Type == dnsmessage.TypeA && addr.Is4() {
				m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: addr.As4()}})
			} else if q.Type == dnsmessage.TypeAAAA && addr.Is6() {
				m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: addr.As16()}})
			}
		}
		if packed, err := m.Pack(); err == nil {
			_, _ = conn.WriteToUDPAddrPort(packed, from)
		}
	}
}

// IsReverseLookup reports whether a query for name asks for the name of an address.
func IsReverseLookup(name string) bool {
	return strings.HasSuffix(name, ".in-addr.arpa") || strings.HasSuffix(name, ".ip6.arpa")
}
