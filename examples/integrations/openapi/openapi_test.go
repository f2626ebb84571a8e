package openapi

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/examples/integrations/internal/apitest"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

var sandboxID = regexp.MustCompile(`[a-z0-9]{20}`)

func (v *validator) client(t *testing.T, key string) *e2bclient.Client {
	client, err := e2bclient.New(e2bclient.Options{APIURL: "http://127.0.0.1", APIKey: network.NewSecret(key), HTTPClient: &http.Client{Transport: v}})
	require.NoError(t, err)
	return client
}

// send is for requests that the Go SDK does not make.
func (v *validator) send(t *testing.T, method, path, body string) {
	r := httptest.NewRequest(method, path, strings.NewReader(body))
	r.Header = http.Header{"X-Api-Key": {exampletest.AdminKey}, "Content-Type": {"application/json"}}
	response, err := v.RoundTrip(r)
	require.NoError(t, err)
	response.Body.Close()
}

func errOf[T any](_ T, err error) error { return err }

func everything() e2bclient.CreateOptions {
	secret := network.NewSecret("secret")
	return e2bclient.CreateOptions{
		Metadata: map[string]string{"a b": "c&d"}, Env: map[string]network.Secret{"A": secret},
		Lifecycle: sandbox.Lifecycle{AutoPause: true, AutoResume: true},
		Network: network.Config{
			AllowInternetAccess: new(false),
			Ingress:             network.Ingress{AllowPublicTraffic: new(false), MaskRequestHost: "localhost:${PORT}", HTTPSPorts: []int{8443}},
			Egress: network.Egress{
				AllowOut: []string{"api.example.com"}, DenyOut: []string{network.AllTraffic}, DNSServers: []string{},
				Rules: map[string][]network.Rule{
					"api.example.com": {{Transform: &network.Transform{Headers: map[string]network.Secret{"X-Tenant": secret}}}},
					"www.example.com": nil,
				},
				Proxy: &network.Proxy{Address: "proxy.example.com:1080", Username: "user", Password: secret, TLS: &network.ProxyTLS{Enabled: true}},
			},
		},
	}
}

func TestRequestsAndResponsesFitTheSpec(t *testing.T) {
	v := newValidator(t, apitest.New(t, &sandboxtest.Runtime{Before: func(_ context.Context, _ sandboxtest.Call, sb sandbox.Sandbox) error {
		if sb.TemplateID == "broken" && sb.State == sandbox.Starting {
			return errors.New("no such image")
		}
		return nil
	}}, nil))
	client, ctx := v.client(t, exampletest.AdminKey), t.Context()

	for _, o := range []e2bclient.CreateOptions{{}, {Lifecycle: sandbox.Lifecycle{AutoPause: true, DiskOnly: true}, IdempotencyKey: "k"}, everything()} {
		sb, err := client.Create(ctx, o)
		require.NoError(t, err)
		require.NoError(t, errors.Join(
			errOf(client.Get(ctx, sb.ID)),
			client.UpdateNetwork(ctx, sb.ID, network.Update{Egress: o.Network.Egress, AllowInternetAccess: o.Network.AllowInternetAccess}),
			client.EditNetwork(ctx, sb.ID, func(u *network.Update) error { u.Proxy = nil; return nil }),
			errOf(client.Explain(ctx, sb.ID, network.Destination{Addr: netip.MustParseAddrPort("203.0.113.1:443")})),
			client.SetTimeout(ctx, sb.ID, time.Hour),
			client.ExtendTimeout(ctx, sb.ID, time.Hour),
			errOf(client.Connect(ctx, sb.ID, e2bclient.ConnectOptions{})),
			client.Pause(ctx, sb.ID, e2bclient.PauseOptions{DiskOnly: true}),
			client.Pause(ctx, sb.ID, e2bclient.PauseOptions{}),
			errOf(client.Get(ctx, sb.ID)),
		))
		require.Error(t, client.UpdateNetwork(ctx, sb.ID, network.Update{}))
		require.Error(t, client.SetTimeout(ctx, sb.ID, time.Hour))
		v.send(t, http.MethodPost, "/sandboxes/"+sb.ID+"/resume", `{"timeout":60}`)
		v.send(t, http.MethodPost, "/sandboxes/"+sb.ID+"/resume", `{"timeout":60}`)
		require.NoError(t, client.Pause(ctx, sb.ID, e2bclient.PauseOptions{}))
		require.NoError(t, errOf(client.Connect(ctx, sb.ID, e2bclient.ConnectOptions{DiskOnly: true})))
	}

	v.send(t, http.MethodGet, "/sandboxes", "")
	filter := e2bclient.ListOptions{State: sandbox.Running, Metadata: everything().Metadata, Template: "base", StartedAfter: time.Unix(1, 0), OldestFirst: true}
	for _, o := range []e2bclient.ListOptions{filter, {PageSize: 1}, {}} {
		for sb, err := range client.List(ctx, o) {
			require.NoError(t, err)
			require.NoError(t, client.Kill(ctx, sb.ID))
		}
	}

	key, err := client.CreateKey(ctx, e2bclient.KeyOptions{Name: "ci", Team: "blue"})
	require.NoError(t, err)
	require.NoError(t, errors.Join(errOf(client.ListKeys(ctx, "")), errOf(client.ListKeys(ctx, "blue")), client.DeleteKey(ctx, key.ID)))

	invalid := network.Egress{DenyOut: []string{"example.com"}}
	for _, err := range []error{
		errOf(client.Create(ctx, e2bclient.CreateOptions{TemplateID: "broken", Lifecycle: sandbox.Lifecycle{AutoPause: true, DiskOnly: true}})),
		errOf(client.Create(ctx, e2bclient.CreateOptions{Network: network.Config{Egress: invalid}})),
		errOf(v.client(t, key.Token.Reveal()).Create(ctx, e2bclient.CreateOptions{})),
		errOf(client.Get(ctx, "missing")),
		errOf(client.Connect(ctx, "missing", e2bclient.ConnectOptions{})),
		client.UpdateNetwork(ctx, "missing", network.Update{}),
		client.UpdateNetwork(ctx, "missing", network.Update{Egress: invalid}),
		client.Kill(ctx, "missing"),
		client.DeleteKey(ctx, key.ID),
	} {
		require.Error(t, err)
	}

	require.NoError(t, errors.Join(v.violations...))
	assert.Equal(t, []string{
		"DELETE /api-keys/{apiKeyID} 204", "DELETE /api-keys/{apiKeyID} 404",
		"DELETE /sandboxes/{sandboxID} 204", "DELETE /sandboxes/{sandboxID} 404",
		"GET /api-keys 200", "GET /sandboxes 200", "GET /sandboxes/{sandboxID} 200", "GET /sandboxes/{sandboxID} 404", "GET /v2/sandboxes 200",
		"POST /api-keys 201", "POST /sandboxes 201", "POST /sandboxes 400", "POST /sandboxes 401", "POST /sandboxes 500",
		"POST /sandboxes/{sandboxID}/connect 200", "POST /sandboxes/{sandboxID}/connect 201", "POST /sandboxes/{sandboxID}/connect 404",
		"POST /sandboxes/{sandboxID}/pause 204", "POST /sandboxes/{sandboxID}/pause 409",
		"POST /sandboxes/{sandboxID}/refreshes 204",
		"POST /sandboxes/{sandboxID}/resume 201", "POST /sandboxes/{sandboxID}/resume 409", "POST /sandboxes/{sandboxID}/timeout 204",
		"PUT /sandboxes/{sandboxID}/network 204", "PUT /sandboxes/{sandboxID}/network 404", "PUT /sandboxes/{sandboxID}/network 409",
	}, slices.Sorted(maps.Keys(v.checked)))
	assert.ElementsMatch(t, []string{
		// The newest SDK's schema has these.
		"route POST /v2/sandboxes",
		"request dnsServers", "request network.dnsServers", "request network.httpsPorts", "request egressProxy.tls",
		"response network.dnsServers", "response network.httpsPorts", "response egressProxy.tls", "response pauseMode",
		// E2B's server sends this too.
		"status PUT /sandboxes/{sandboxID}/network 400",
		// These are this library's own.
		"route POST /sandboxes/{sandboxID}/network/explain", "status POST /sandboxes/{sandboxID}/timeout 409",
		"response allowInternetAccess", "response network", "response networkStatus", "response problems",
		"request teamName", "parameter teamName", "response teamName",
	}, slices.Collect(maps.Keys(v.beyond)))
}

func TestTheCheckNoticesWhatDoesNotFit(t *testing.T) {
	api := apitest.New(t, &sandboxtest.Runtime{}, nil)
	v := newValidator(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sound := httptest.NewRecorder()
		api.ServeHTTP(sound, r)
		maps.Copy(w.Header(), sound.Header())
		w.WriteHeader(sound.Code)
		_, _ = w.Write(bytes.Replace(sound.Body.Bytes(), []byte("clientID"), []byte("clientId"), 1))
	}))
	v.send(t, http.MethodPost, "/sandboxes", `{"templateID":"base"}`)
	v.send(t, http.MethodPut, "/sandboxes/abc/network", `{"denyOut":null}`)
	require.Len(t, v.violations, 2)
	assert.ErrorContains(t, v.violations[0], "clientID")
	assert.ErrorContains(t, v.violations[1], "denyOut")
	assert.True(t, v.beyond["response clientId"])
}
