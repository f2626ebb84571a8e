package enforce

import (
	"context"
	"errors"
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
	if len(d.Hosts)+len(d.Search) > 0 && machine != nil {
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopbacks[0], 0)))
		if err != nil {
			return nil, err
		}
		go dialer.serveLocalNames(conn)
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

// LookupNetIP is for the gateway's own lookups. A command sends a name as its user wrote
// it, so /etc/hosts and the search domains must complete it, as they do outside.
func (d *machineDialer) LookupNetIP(ctx context.Context, family, name string) ([]netip.Addr, error) {
	resolver := net.DefaultResolver
	if d.machine != nil || d.dns.Chosen {
		resolver = &net.Resolver{PreferGo: true, Dial: d.dialServer}
	}
	if strings.Contains(name, ".") { // as it is first, whatever "ndots" says
		addrs, err := resolver.LookupNetIP(ctx, family, name+".")
		if failure := new(net.DNSError); !errors.As(err, &failure) || !failure.IsNotFound {
			return addrs, err
		}
	}
	return resolver.LookupNetIP(ctx, family, name)
}

func (d *machineDialer) dialServer(ctx context.Context, protocol, address string) (net.Conn, error) {
	if d.dns.Chosen {
		address = d.dns.Servers[0].String()
	}
	return d.machine.DialContext(ctx, protocol, address)
}

// serveLocalNames responds for what no DNS server knows: /etc/hosts, and names with no dot.
func (d *machineDialer) serveLocalNames(conn *net.UDPConn) {
	for buffer := make([]byte, 4096); ; {
		n, from, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		var query dnsmessage.Message
		if query.Unpack(buffer[:n]) != nil || len(query.Questions) != 1 {
			continue
		}
		go func() {
			if packed, err := d.respond(query).Pack(); err == nil {
				_, _ = conn.WriteToUDPAddrPort(packed, from)
			}
		}()
	}
}

// respond refuses a query for any other name, so that the filter asks the next server.
func (d *machineDialer) respond(m dnsmessage.Message) *dnsmessage.Message {
	q := m.Questions[0]
	name := strings.ToLower(strings.TrimSuffix(q.Name.String(), "."))
	addrs := d.dns.Hosts[name]
	if addrs == nil && !strings.Contains(name, ".") {
		addrs, _ = d.LookupNetIP(context.Background(), "ip", name)
	}
	if m.Response, m.RecursionAvailable, m.Additionals = true, true, nil; len(addrs) == 0 {
		m.RCode = dnsmessage.RCodeRefused
	}
	for _, addr := range addrs {
		header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 60}
		if addr = addr.Unmap(); q.Type == dnsmessage.TypeA && addr.Is4() {
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: addr.As4()}})
		} else if q.Type == dnsmessage.TypeAAAA && addr.Is6() {
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: addr.As16()}})
		}
	}
	return &m
}

// IsReverseLookup reports whether a query for name asks for the name of an address.
func IsReverseLookup(name string) bool {
	return strings.HasSuffix(name, ".in-addr.arpa") || strings.HasSuffix(name, ".ip6.arpa")
}
