//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/node"
)

// captureDNS sends every lookup of a pod to the DNS filter, and from there to
// -resolver, or else to the node's own servers.
//
// Policies know those servers by stand-in addresses, from a range that is never
// routed. The real ones may have IPv6 addresses or other ports, and a tenant who
// denied their range would lose DNS.
func captureDNS(o *node.Options, resolvConf string) error {
	dialer := net.Dialer{KeepAlive: -1} // the gateway turns keep-alives on later
	dialServer, servers := dialer.DialContext, []string{""}
	if resolver, ok := o.Gateway.Resolver.(*net.Resolver); ok {
		dialServer = resolver.Dial
	} else if servers = nameservers(resolvConf); len(servers) == 0 {
		return fmt.Errorf("%s names no DNS server; give one with -resolver", resolvConf)
	}
	realServer, standIn := map[string]string{}, netip.MustParseAddr("192.0.0.53")
	for _, server := range servers {
		realServer[standIn.String()+":53"] = server
		o.Profile.DefaultDNSServers, standIn = append(o.Profile.DefaultDNSServers, standIn), standIn.Next()
	}
	o.Profile.CaptureDNS = true
	o.Gateway.Dialer = dialFunc(func(ctx context.Context, protocol, address string) (net.Conn, error) {
		if server, ok := realServer[address]; ok {
			return dialServer(ctx, protocol, server)
		}
		return dialer.DialContext(ctx, protocol, address)
	})
	return nil
}

type dialFunc func(ctx context.Context, protocol, address string) (net.Conn, error)

func (f dialFunc) DialContext(ctx context.Context, protocol, address string) (net.Conn, error) {
	return f(ctx, protocol, address)
}

// nameservers returns the first three, as the C library uses no more.
func nameservers(resolvConf string) (servers []string) {
	text, _ := os.ReadFile(resolvConf)
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" && len(servers) < 3 {
			servers = append(servers, net.JoinHostPort(words[1], "53"))
		}
	}
	return servers
}

// withoutSearches removes the lookups that a pod's resolver made on its own, by
// adding the cluster's search domains to a name that the log also has. Nobody wants
// "example.com.svc.cluster.local" suggested.
func withoutSearches(rows []connlog.Row, namespace string) []connlog.Row {
	lookedUp := map[string]bool{}
	for _, row := range rows {
		lookedUp[row.Host] = lookedUp[row.Host] || row.Protocol == network.ProtocolDNS
	}
	domains := []string{"." + namespace + ".svc.cluster.local", ".svc.cluster.local", ".cluster.local"}
	return slices.DeleteFunc(rows, func(row connlog.Row) bool {
		return row.Protocol == network.ProtocolDNS && slices.ContainsFunc(domains, func(domain string) bool {
			name, ok := strings.CutSuffix(row.Host, domain)
			return ok && lookedUp[name]
		})
	})
}
