package e2bclient_test

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// logs holds the connection logs of every server from newAPI.
var logs connlog.Recorder

// runJob stands for a job in a sandbox, and for the enforcers that log its traffic.
func runJob(client *e2bclient.Client, id string) {
	policy := must(network.E2B().Compile(must(client.Get(context.Background(), id)).Network))
	for _, d := range []network.Destination{
		{Host: "pypi.org", Addr: netip.MustParseAddrPort("203.0.113.7:443")},
		{Host: "telemetry.example.com", Addr: netip.MustParseAddrPort("203.0.113.8:443")},
		{Addr: netip.MustParseAddrPort("203.0.113.9:22")},
	} {
		logs.Open(id).Record(d, policy.Route(d).Decision)
	}
}

func TestNetworkLog(t *testing.T) {
	client, ctx := clientOf(t, newAPI(&sandboxtest.Runtime{})), t.Context()
	id := create(t, client, e2bclient.CreateOptions{Network: network.Config{Egress: network.Egress{DenyOut: []string{"203.0.113.9"}}}})
	assert.Empty(t, must(client.NetworkLog(ctx, id, "")).Entries)
	assert.Empty(t, must(client.SuggestNetwork(ctx, id)).AllowOut)
	runJob(client, id)
	assert.Len(t, must(client.NetworkLog(ctx, id, "")).Entries, 3)
	assert.Equal(t, "[denied tcp 203.0.113.9:22 (denyOut: 203.0.113.9) x1]", fmt.Sprint(must(client.NetworkLog(ctx, id, connlog.Denied)).Entries))
	assert.ErrorContains(t, errOf(client.NetworkLog(ctx, id, "denied&x=1")), "outcome:")
	assert.ErrorIs(t, errOf(client.SuggestNetwork(ctx, "missing")), sandbox.ErrNotFound)
	assert.ErrorContains(t, errOf(client.PreviewNetwork(ctx, id, network.Update{Egress: network.Egress{DenyOut: []string{"a.com"}}})), "denyOut[0]")
}

func TestAnotherResponseIsNotAnEmptyLog(t *testing.T) {
	client, _ := scripted(reply{status: 501}, reply{status: 200, body: `{}`})
	assert.ErrorIs(t, errOf(client.NetworkLog(t.Context(), "abc", "")), errors.ErrUnsupported)
	for _, err := range []error{
		errOf(client.NetworkLog(t.Context(), "abc", "")), errOf(client.SuggestNetwork(t.Context(), "abc")),
		errOf(client.PreviewNetwork(t.Context(), "abc", network.Update{})),
	} {
		assert.ErrorContains(t, err, "not the JSON")
	}
}

func TestOnWarnings(t *testing.T) {
	server := httptest.NewServer(newAPI(&sandboxtest.Runtime{}))
	defer server.Close()
	var got []string
	client := must(e2bclient.New(e2bclient.Options{APIURL: server.URL, OnWarnings: func(_ context.Context, id string, warnings []network.Problem) {
		got = append(got, fmt.Sprint(id, " ", warnings[0].Code, " ", warnings[0].Field, " ", len(warnings)))
	}}))
	one := network.Egress{AllowOut: []string{"203.0.113.7"}, DenyOut: []string{}}
	id := create(t, client, e2bclient.CreateOptions{Network: network.Config{Egress: one}})
	require.NoError(t, client.EditNetwork(t.Context(), id, allow("203.0.113.8")))
	require.NoError(t, client.UpdateNetwork(t.Context(), id, network.Update{AllowInternetAccess: new(bool)}))
	require.NoError(t, client.UpdateNetwork(t.Context(), id, network.Update{Egress: one}))
	assert.Equal(t, []string{id + " no_effect network.allowOut 1", id + " no_effect allowOut 1"}, got)
}

func TestExplainSendsOnlyWhatIsSet(t *testing.T) {
	live := clientOf(t, newAPI(&sandboxtest.Runtime{}))
	id := create(t, live, e2bclient.CreateOptions{})
	for want, d := range map[string]network.Destination{
		`{"host":"a.com"}`:                                {Host: "a.com"},
		`{"host":"a.com","port":22}`:                      {Host: "a.com", Addr: netip.AddrPortFrom(netip.Addr{}, 22)},
		`{"host":"a.com","method":"PUT","path":"/x"}`:     {Host: "a.com", Method: "PUT", Path: "/x"},
		`{"ip":"203.0.113.7","port":443}`:                 {Addr: netip.MustParseAddrPort("203.0.113.7:443"), Protocol: network.ProtocolTCP},
		`{"ip":"203.0.113.7","port":53,"protocol":"udp"}`: {Addr: netip.MustParseAddrPort("203.0.113.7:53"), Protocol: network.ProtocolUDP},
		`{"ip":"203.0.113.7","protocol":"icmp"}`:          {Addr: netip.MustParseAddrPort("203.0.113.7:0"), Protocol: network.ProtocolICMP},
	} {
		client, s := scripted(reply{status: 200, body: `{"reason":"default"}`})
		require.NoError(t, errOf(client.Explain(t.Context(), "abc", d)))
		assert.JSONEq(t, want, s.bodies[0])
		assert.True(t, must(live.Explain(t.Context(), id, d)).Allowed, want)
	}
}
