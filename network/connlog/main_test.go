package connlog_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

var (
	allow = network.Decision{Allowed: true, Reason: network.ReasonDefault}
	deny  = network.Decision{Reason: network.ReasonDenyOut, Entry: network.AllTraffic}
)

func tcp(host, addr string) network.Destination {
	return network.Destination{Host: host, Addr: netip.MustParseAddrPort(addr)}
}

func udp(addr string) network.Destination {
	return network.Destination{Addr: netip.MustParseAddrPort(addr), Protocol: network.ProtocolUDP}
}

func query(name string) network.Destination {
	return network.Destination{Host: name, Addr: netip.MustParseAddrPort("8.8.8.8:53"), Protocol: network.ProtocolDNS}
}

func request(method, host, addr, path string) network.Destination {
	d := tcp(host, addr)
	d.Method, d.Path = method, path
	return d
}

func read(t testing.TB, r connlog.Reader, id string) connlog.Log {
	t.Helper()
	log, err := r.ReadLog(t.Context(), id)
	require.NoError(t, err)
	return log
}

// events returns the number of events that a log accounts for.
func events(log connlog.Log) uint64 {
	total := log.Dropped
	for _, row := range log.Entries {
		total += row.Count
	}
	return total
}

func hosts(rows []connlog.Row) (names []string) {
	for _, row := range rows {
		names = append(names, row.Host)
	}
	return names
}
