package e2bclient_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/internal/testkit/vectors"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func fullNetwork() network.Config {
	return network.Config{
		AllowInternetAccess: new(bool),
		Ingress:             network.Ingress{AllowPublicTraffic: new(bool), MaskRequestHost: "localhost:${PORT}", HTTPSPorts: []int{8443}},
		Egress: network.Egress{
			AllowOut: []string{"api.example.com"}, DenyOut: []string{"203.0.113.0/24"}, DNSServers: []string{},
			Rules: map[string][]network.Rule{
				"api.example.com": {{Transform: &network.Transform{Headers: map[string]network.Secret{"X-Tenant": network.NewSecret("t1")}}}},
				"www.example.com": nil,
			},
			Proxy: &network.Proxy{Address: "proxy.example.com:1080", TLS: &network.ProxyTLS{Enabled: true}},
		},
	}
}

func sameNetwork(t *testing.T, want, got network.Config) {
	t.Helper()
	assert.JSONEq(t, string(must(json.Marshal(want.Clone()))), string(must(json.Marshal(got))))
}

func TestSandboxLifecycle(t *testing.T) {
	var diskOnly atomic.Int32
	runtime := &sandboxtest.Runtime{Before: func(_ context.Context, _ sandboxtest.Call, sb sandbox.Sandbox) error {
		if sb.DiskOnly && sb.State == sandbox.Pausing {
			diskOnly.Add(1)
		}
		return nil
	}}
	client, ctx := clientOf(t, newAPI(runtime)), t.Context()
	lifecycle := sandbox.Lifecycle{AutoPause: true, AutoResume: true}
	sb, err := client.Create(ctx, e2bclient.CreateOptions{Network: fullNetwork(), Metadata: map[string]string{"a": "b"}, Lifecycle: lifecycle})
	require.NoError(t, err)
	assert.False(t, sb.TrafficToken.IsZero())
	assert.Equal(t, "http://3000-"+sb.ID+".localhost", sb.URL(3000))

	info := must(client.Get(ctx, sb.ID))
	sameNetwork(t, fullNetwork(), info.Network)
	assert.Empty(t, cmp.Diff(lifecycle, info.Lifecycle))
	assert.Equal(t, map[string]string{"a": "b"}, info.Metadata)
	assert.Equal(t, "base", info.TemplateID)
	assert.WithinDuration(t, info.StartedAt.Add(5*time.Minute), info.EndAt, time.Minute)

	decision := must(client.Explain(ctx, sb.ID, network.Destination{Host: "api.example.com", Addr: netip.MustParseAddrPort("198.51.100.1:443")}))
	assert.Empty(t, cmp.Diff(network.Decision{Allowed: true, Reason: network.ReasonAllowOut, Entry: "api.example.com"}, decision.Decision))
	assert.Equal(t, e2bclient.NetworkEnforced, decision.NetworkStatus)
	assert.Equal(t, e2bclient.NetworkEnforced, info.NetworkStatus)

	var refusal *e2bhttp.Error
	require.ErrorAs(t, client.UpdateNetwork(ctx, sb.ID, network.Update{Egress: network.Egress{DenyOut: []string{"example.com"}}}), &refusal)
	assert.Equal(t, "denyOut[0]", refusal.Problems[0].Field)
	require.NoError(t, client.UpdateNetwork(ctx, sb.ID, network.Update{}))
	sameNetwork(t, network.Config{AllowInternetAccess: new(bool), Ingress: fullNetwork().Ingress}, runtime.Guests()[0].Network)

	require.NoError(t, client.SetTimeout(ctx, sb.ID, time.Hour))
	assert.WithinDuration(t, time.Now().Add(time.Hour), must(client.Get(ctx, sb.ID)).EndAt, time.Minute)

	require.NoError(t, client.Pause(ctx, sb.ID, e2bclient.PauseOptions{DiskOnly: true}))
	require.NoError(t, client.Pause(ctx, sb.ID, e2bclient.PauseOptions{}))
	assert.EqualValues(t, 1, diskOnly.Load())
	assert.Equal(t, sandbox.Paused, must(client.Get(ctx, sb.ID)).State)
	assert.ErrorIs(t, client.UpdateNetwork(ctx, sb.ID, network.Update{}), sandbox.ErrNotRunning)
	assert.True(t, must(client.Connect(ctx, sb.ID, e2bclient.ConnectOptions{})).TrafficToken.Equal(sb.TrafficToken))
	assert.False(t, runtime.Guests()[0].Paused)

	require.NoError(t, client.Kill(ctx, sb.ID))
	assert.ErrorIs(t, client.Kill(ctx, sb.ID), sandbox.ErrNotFound)
	assert.Empty(t, runtime.Guests())
}

func TestCreateSendsOnlyWhatWasAskedFor(t *testing.T) {
	client, s := scripted(reply{status: 201, body: someSandbox})
	create(t, client, e2bclient.CreateOptions{})
	create(t, client, e2bclient.CreateOptions{
		TemplateID: "t", Timeout: 1500 * time.Millisecond, IdempotencyKey: "k", Env: map[string]network.Secret{"A": network.NewSecret("b")},
		Lifecycle: sandbox.Lifecycle{AutoPause: true, DiskOnly: true},
	})
	assert.JSONEq(t, `{"templateID":"base","timeout":300,"secure":true}`, s.bodies[0])
	assert.JSONEq(t, `{"templateID":"t","timeout":2,"envVars":{"A":"b"},"autoPause":true,"autoPauseMemory":false}`, s.bodies[1])
	assert.Equal(t, "/v2/sandboxes", s.requests[1].URL.Path)
}

func TestAnotherServers409ToPauseIsSuccessOnlyIfItIsPaused(t *testing.T) {
	client, _ := scripted(reply{status: 409}, reply{status: 200, body: `{"sandboxID":"abc","state":"paused"}`})
	assert.NoError(t, client.Pause(t.Context(), "abc", e2bclient.PauseOptions{}))
	client, _ = scripted(reply{status: 409}, reply{status: 200, body: someSandbox})
	assert.ErrorIs(t, client.Pause(t.Context(), "abc", e2bclient.PauseOptions{}), sandbox.ErrConflict)
}

func TestListFiltersAndPagesLazily(t *testing.T) {
	var pages atomic.Int32
	api := newAPI(&sandboxtest.Runtime{})
	client := clientOf(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			pages.Add(1)
		}
		api.ServeHTTP(w, r)
	}))
	awkward := map[string]string{"k 1+%": "a&b=c ü%20", "z": ""}
	var ids []string
	for i := range 5 {
		ids = append(ids, create(t, client, e2bclient.CreateOptions{TemplateID: fmt.Sprint("t", i), Metadata: []map[string]string{awkward, nil}[i%2]}))
	}
	require.NoError(t, client.Pause(t.Context(), ids[1], e2bclient.PauseOptions{}))
	list := func(o e2bclient.ListOptions) (got []string) {
		for sb, err := range client.List(t.Context(), o) {
			require.NoError(t, err)
			got = append(got, sb.ID)
		}
		return got
	}
	newestFirst := list(e2bclient.ListOptions{PageSize: 2})
	assert.ElementsMatch(t, ids, newestFirst)
	assert.EqualValues(t, 3, pages.Swap(0))
	for range client.List(t.Context(), e2bclient.ListOptions{PageSize: 2}) {
		break
	}
	assert.EqualValues(t, 1, pages.Load())

	slices.Reverse(newestFirst)
	assert.Equal(t, newestFirst, list(e2bclient.ListOptions{OldestFirst: true}))
	assert.ElementsMatch(t, []string{ids[0], ids[2], ids[4]}, list(e2bclient.ListOptions{Metadata: awkward, PageSize: 1}))
	assert.Equal(t, ids[1:2], list(e2bclient.ListOptions{State: sandbox.Paused}))
	assert.Equal(t, ids[3:4], list(e2bclient.ListOptions{Template: "t3"}))
	assert.Empty(t, list(e2bclient.ListOptions{StartedAfter: time.Now().Add(time.Hour)}))
}

func TestListEncodesMetadataAsThePythonSDKDoes(t *testing.T) {
	client, s := scripted(reply{status: 200, body: "[]"})
	for range client.List(t.Context(), e2bclient.ListOptions{Metadata: map[string]string{"run id": "a&b"}}) {
		t.Error("the list is empty")
	}
	assert.True(t, slices.ContainsFunc(vectors.PythonSDK(t), func(r vectors.Request) bool {
		return strings.HasPrefix(r.Path, s.requests[0].URL.RequestURI()+"&")
	}), s.requests[0].URL)
}

func TestListEndsIfTheServerRepeatsAPage(t *testing.T) {
	client, s := scripted(reply{status: 200, header: "X-Next-Token: same", body: "[" + someSandbox + "]"})
	var errs []error
	for _, err := range client.List(t.Context(), e2bclient.ListOptions{}) {
		errs = append(errs, err)
	}
	require.Len(t, errs, 2)
	assert.ErrorContains(t, errs[1], "the same X-Next-Token twice")
	assert.Len(t, s.requests, 2)
}

func TestKeys(t *testing.T) {
	admin, ctx := must(e2bclient.New(e2bclient.Options{})), t.Context()
	key, err := admin.CreateKey(ctx, e2bclient.KeyOptions{Name: "ci", Team: "blue & co"})
	require.NoError(t, err)
	assert.Regexp(t, "^e2b_"+key.Mask.First+"[0-9a-f]{34}"+key.Mask.Last+"$", key.Token.Reveal())
	blue := must(e2bclient.New(e2bclient.Options{APIKey: key.Token}))
	key.Token = network.Secret{}
	assert.Empty(t, cmp.Diff([]e2bclient.Key{key}, must(admin.ListKeys(ctx, "blue & co"))))
	assert.NotZero(t, must(blue.ListKeys(ctx, ""))[0].LastUsed)
	assert.ErrorIs(t, blue.DeleteKey(ctx, apikey.AdminID), apikey.ErrForbidden)

	require.NoError(t, admin.DeleteKey(ctx, key.ID))
	assert.ErrorIs(t, admin.DeleteKey(ctx, key.ID), apikey.ErrNotFound)
	assert.ErrorIs(t, errOf(blue.ListKeys(ctx, "")), apikey.ErrInvalid)
}

func TestExtendTimeoutAndPauseMode(t *testing.T) {
	client, ctx := clientOf(t, newAPI(&sandboxtest.Runtime{})), t.Context()
	id := create(t, client, e2bclient.CreateOptions{Timeout: 10 * time.Minute})
	require.NoError(t, client.ExtendTimeout(ctx, id, time.Hour))
	require.NoError(t, client.ExtendTimeout(ctx, id, time.Minute))
	assert.Greater(t, time.Until(must(client.Get(ctx, id)).EndAt), 30*time.Minute)

	require.NoError(t, client.Pause(ctx, id, e2bclient.PauseOptions{DiskOnly: true}))
	assert.Equal(t, "filesystem", must(client.Get(ctx, id)).PauseMode)
	assert.ErrorIs(t, client.ExtendTimeout(ctx, id, time.Hour), sandbox.ErrNotRunning)
}
