package network_test

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/e2bnet/e2bnet/network"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// parse reads a PUT body as a Config, create-only fields included.
func parse(t testing.TB, body string) network.Config {
	t.Helper()
	u, err := network.E2B().ParseUpdate([]byte(body))
	require.NoError(t, err)
	return network.Config{AllowInternetAccess: u.AllowInternetAccess, Egress: u.Egress, Ingress: u.Ingress}
}

func compile(t testing.TB, body string) *network.Policy {
	t.Helper()
	policy, err := network.E2B().Compile(parse(t, body))
	require.NoError(t, err)
	return policy
}

func to(host, addrPort string) network.Destination {
	return network.Destination{Host: host, Addr: netip.MustParseAddrPort(addrPort)}
}

func problems(t testing.TB, err error) []network.Problem {
	t.Helper()
	var invalid *network.ValidationError
	require.ErrorAs(t, err, &invalid)
	return invalid.Problems
}

func marshal[T any](t testing.TB, value T) string {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

const everyField = `{
	"allow_internet_access": false,
	"allowOut": ["API.Example.com.", " 203.0.113.77/24", "bücher.example"], "denyOut": ["0.0.0.0/0"], "dnsServers": [],
	"rules": {"api.example.com": [{"transform": {"headers": {"Authorization": "Bearer hunter2"}}}], "b.example": [], "c.example": [{}]},
	"egressProxy": {"address": " Proxy.example:1080", "username": "u", "password": "hunter2", "tls": {"enabled": true}},
	"allowPublicTraffic": false, "maskRequestHost": "localhost:${PORT}", "httpsPorts": [8443, 443]
}`
