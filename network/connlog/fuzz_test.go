package connlog_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// Whatever a tenant lists and its guest sends, a suggestion is valid and has no
// wildcard name. Its allowOut opens no request that the policy refused.
func FuzzSuggest(f *testing.F) {
	f.Add("GET https://*.example.com/v1/*", "a.example.com", uint16(443), "POST", "/v1/x")
	f.Add("*:22", "*.example.com", uint16(22), "", "")
	f.Add(" @docs", "A.example.com.", uint16(443), "GET", "/*")
	f.Add("*", "a.com:1", uint16(80), "GET,PUT", "/a b")
	f.Fuzz(func(t *testing.T, entry, host string, port uint16, method, path string) {
		policy, err := extended().Compile(only(entry))
		if err != nil {
			return
		}
		connection := network.Destination{Host: host, Addr: netip.AddrPortFrom(netip.MustParseAddr("203.0.113.7"), port)}
		asked := request(method, host, connection.Addr.String(), path)
		log := run(policy, []network.Destination{query(host), connection, asked})
		suggestion := connlog.Suggest(log, connlog.SuggestOptions{Profile: extended(), Config: only(entry)})

		all, err := extended().Compile(only(slices.Concat(suggestion.AllowOut, suggestion.Denied)...))
		require.NoError(t, err)
		for _, name := range all.AllNames() {
			require.NotContains(t, name, "*")
		}
		reached, err := extended().Compile(only(suggestion.AllowOut...))
		require.NoError(t, err)
		if policy.Route(connection).Allowed && !policy.Route(asked).Allowed {
			require.False(t, reached.Route(asked).Allowed, "%q", suggestion.AllowOut)
		}
	})
}
