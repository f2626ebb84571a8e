package openapi

import (
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

func ownValidator(t *testing.T, api http.Handler) *validator {
	v := validatorOf(t, filepath.Join(docs.Root(), "docs", "openapi.yaml"), api)
	v.checkHeaders = true
	return v
}

func documentedRoutes(spec *openapi3.T) (routes []string) {
	for path, item := range spec.Paths.Map() {
		for method := range item.Operations() {
			routes = append(routes, method+" "+path)
		}
	}
	return routes
}

// TestEveryServedRouteIsDocumented reads the source, so that it also finds a route
// behind an option that fullAPI does not set.
func TestEveryServedRouteIsDocumented(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(docs.Root(), "e2bhttp", "*.go"))
	require.NoError(t, err)
	var served []string
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range regexp.MustCompile(`newRoute\("([^"]+)"`).FindAllSubmatch(source, -1) {
			served = append(served, string(match[1]))
		}
	}
	assert.ElementsMatch(t, served, documentedRoutes(ownValidator(t, nil).spec))
}

// describedRuntime reports the optional fields of an Instance.
type describedRuntime struct{ sandboxtest.Runtime }

func (r *describedRuntime) Start(ctx context.Context, sb sandbox.Sandbox, spec sandbox.Spec) (sandbox.Instance, error) {
	instance, err := r.Runtime.Start(ctx, sb, spec)
	instance.Alias, instance.Domain, instance.EnvdToken = "alias", "example.com", network.NewSecret("token")
	return instance, err
}

// fullAPI has every option. Sandboxes of the template "limited" have a ceiling.
func fullAPI(t *testing.T, logs connlog.Reader, onResponse func(*http.Request, string, int, time.Duration)) http.Handler {
	runtime, sealKey := &describedRuntime{}, network.NewSecret(apikey.NewToken())
	sandboxes, err := sandbox.NewService(sandbox.Options{
		Store: sandbox.NewMemoryStore(), Runtime: runtime, Pauser: runtime, SupportsDiskOnly: true, SupportsAutoResume: true, Profile: network.E2B(),
		Ceiling: func(_ context.Context, sb sandbox.Sandbox) (network.Config, error) {
			if sb.TemplateID != "limited" {
				return network.Config{}, nil
			}
			return network.Config{Egress: network.Egress{AllowOut: []string{"pypi.org"}, DenyOut: []string{network.AllTraffic}}}, nil
		},
	})
	require.NoError(t, err)
	keys, err := apikey.NewService(apikey.Options{Store: apikey.NewMemoryStore(), AdminHash: apikey.Hash(exampletest.AdminKey)})
	require.NoError(t, err)
	secrets, err := secret.NewService(secret.Options{Store: secret.NewMemoryStore(), SealKeys: []network.Secret{sealKey}})
	require.NoError(t, err)
	api, err := e2bhttp.NewHandler(e2bhttp.Options{
		Sandboxes: sandboxes, Keys: keys, Secrets: secrets, Logs: logs, TokenKey: sealKey, Logger: slog.New(slog.DiscardHandler), OnResponse: onResponse,
	})
	require.NoError(t, err)
	return api
}

// caller sends requests through a validator.
type caller struct {
	*validator
	t   *testing.T
	key string
}

// want makes a request such as "GET /sandboxes", and returns the response's top-level
// fields. Headers are names and values in turn.
func (c caller) want(status int, request, body string, headers ...string) map[string]any {
	c.t.Helper()
	method, target, _ := strings.Cut(request, " ")
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header = http.Header{"X-Api-Key": {c.key}, "Content-Type": {"application/json"}}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := c.RoundTrip(r)
	require.NoError(c.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	require.Equal(c.t, status, response.StatusCode, "%s: %s", request, text)
	fields, _ := decoded(text).(map[string]any)
	return fields
}

func (c caller) create(route, body string, headers ...string) (id string) {
	c.t.Helper()
	return fmt.Sprint(c.want(201, "POST "+route, body, headers...)["sandboxID"])
}

func (c caller) useSandboxes() {
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	path := "/sandboxes/" + c.create("/sandboxes", fmt.Sprintf(`{
		"templateID":"base","timeout":60,"metadata":{"a":"b"},"envVars":{"A":"b"},"secure":true,"allow_internet_access":false,
		"autoPause":true,"autoPauseMemory":true,"autoResume":{"enabled":true},
		"iam":{"tokens":{"cloud":{"audience":"example.com","tokenType":"JWT-SVID"}}},
		"network":{"allowOut":["a.example.com"],"denyOut":["0.0.0.0/0","10.0.0.1"],"dnsServers":["203.0.113.53"],
			"rules":{"a.example.com":[{"transform":{"headers":{"A":"b"}}}]},
			"egressProxy":{"address":"proxy.example.com:1080","username":"u","password":"p","tls":{"enabled":true,"serverName":"example.com","caCert":%q}},
			"allowPublicTraffic":false,"maskRequestHost":"localhost:${PORT}","httpsPorts":[8443]}}`, pemOf(certified)))
	c.create("/v2/sandboxes", `{"templateID":"base"}`, "Idempotency-Key", "k")
	c.want(409, "POST /v2/sandboxes", `{"templateID":"other"}`, "Idempotency-Key", "k")
	c.want(400, "POST /sandboxes", `{"templateID":"base","network":{"denyOut":["example.com"]}}`)
	c.want(200, "GET /sandboxes?metadata=a%3Db", "")
	c.want(200, "GET /v2/sandboxes?limit=1&state=running,paused&order=asc&template=base&startedAfter=2020-01-01T00:00:00Z", "")
	c.want(204, "POST "+path+"/timeout", `{"timeout":60}`)
	c.want(204, "POST "+path+"/refreshes", `{"duration":60}`)
	for _, route := range []string{path + "/resume", path + "/connect", "/v2" + path + "/connect"} {
		c.want(204, "POST "+path+"/pause", `{"memory":false}`)
		c.want(409, "POST "+path+"/pause", "{}")
		c.want(409, "PUT "+path+"/network", "{}")
		c.want(200, "GET "+path, "")
		c.want(201, "POST "+route, `{"timeout":60,"memory":false}`)
	}
	c.want(200, "POST "+path+"/connect", `{"timeout":60}`)
	c.want(200, "POST /v2"+path+"/connect", "{}")
	c.want(204, "DELETE "+path, "")
	c.want(404, "GET "+path, "")
}

func pemOf(server *httptest.Server) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

func (c caller) useNetwork(logs *connlog.Recorder) {
	id := c.create("/sandboxes", `{"templateID":"base"}`)
	path, server := "/sandboxes/"+id+"/network", netip.MustParseAddrPort("203.0.113.7:443")
	writer := logs.Open(id)
	writer.Record(network.Destination{Host: "a.example.com", Addr: server, Method: "PUT", Path: "/x"}, network.Decision{Reason: network.ReasonDenyOut, Entry: network.AllTraffic})
	writer.Record(network.Destination{Addr: netip.MustParseAddrPort("203.0.113.8:0"), Protocol: network.ProtocolICMP}, network.Decision{Allowed: true, Reason: network.ReasonDefault})
	writer.RecordFailure(network.Destination{Host: "b.example.com", Addr: server}, connlog.ReasonTimedOut, "")
	writer.Record(network.Destination{Addr: server}, network.Decision{Allowed: true, Reason: network.ReasonDefault}).Add(10, 20)
	c.want(200, "GET "+path+"/log", "")
	c.want(200, "GET "+path+"/log?outcome=denied", "")
	c.want(200, "GET "+path+"/suggestion", "")
	const update = `{"allowOut":["a.example.com","10.0.0.1"],"allow_internet_access":false}`
	c.want(200, "POST "+path+"/preview", update)
	c.want(204, "PUT "+path, update, "If-Match", `"1"`)
	c.want(412, "PUT "+path, update, "If-Match", `"1"`)
	c.want(412, "POST "+path+"/preview", update, "If-Match", `"1"`)
	c.want(200, "POST "+path+"/explain", `{"host":"a.example.com","ip":"203.0.113.7","port":443,"protocol":"tcp","method":"GET","path":"/"}`)
	c.want(400, "POST "+path+"/explain", `{}`)
	const patch = `{"add":{"allowOut":["*.example.org"],"denyOut":["10.0.0.2"],"rules":{"a.example.org":[{"transform":{"headers":{"A":"b"}}}]}},
		"remove":{"allowOut":["a.example.com"],"denyOut":["192.0.2.1"],"rules":["b.example.org"]}}`
	c.want(200, "POST "+path+"/preview", patch)
	c.want(204, "PATCH "+path, patch)
	c.want(409, "PATCH "+path, `{"remove":{"allowOut":["a.example.org"]}}`)

	limited := "/sandboxes/" + c.create("/sandboxes", `{"templateID":"limited"}`)
	assert.Contains(c.t, c.want(200, "GET "+limited, ""), "effectiveNetwork")
	assert.Equal(c.t, "ceiling", c.want(200, "POST "+limited+"/network/explain", `{"host":"a.example.com"}`)["reason"])
	c.want(400, "PUT "+limited+"/network", update)
}

func (c caller) useSecrets() {
	c.want(201, "POST /secrets", `{"name":"a","value":"v","metadata":{"e2bnet.hosts":"example.com"}}`)
	c.want(201, "POST /secrets", `{"name":"b","value":"v"}`)
	c.want(409, "POST /secrets", `{"name":"b","value":"v"}`)
	c.want(200, "GET /secrets?limit=1", "")
	c.want(200, "POST /secrets/a", `{"value":"w"}`)
	c.want(200, "GET /secrets/a", "")
	c.want(204, "DELETE /secrets/a", "")
	c.want(404, "GET /secrets/a", "")
}

func (c caller) useKeys() {
	key := c.want(201, "POST /api-keys", `{"name":"ci","teamName":"blue","scope":"sandboxes","expiresAt":"`+time.Now().Add(time.Hour).Format(time.RFC3339)+`"}`)
	restricted, path := caller{c.validator, c.t, fmt.Sprint(key["key"])}, fmt.Sprint("/api-keys/", key["id"])
	restricted.want(403, "GET /secrets", "")
	c.want(200, "PATCH "+path, `{"name":"nightly"}`)
	c.want(200, "GET /api-keys?teamName=blue", "")
	c.want(200, "GET /api-keys", "")
	c.want(200, "GET /api-keys/compatible", "")
	c.want(204, "DELETE "+path, "")
	restricted.want(401, "GET /sandboxes", "")
}

func TestTheHandlerAndOurDocumentAgree(t *testing.T) {
	logs, succeeded := &connlog.Recorder{}, map[string]bool{}
	v := ownValidator(t, fullAPI(t, logs, func(_ *http.Request, route string, status int, _ time.Duration) {
		if status/100 == 2 {
			succeeded[route] = true
		}
	}))
	c := caller{v, t, exampletest.AdminKey}
	c.useSandboxes()
	c.useNetwork(logs)
	c.useSecrets()
	c.useKeys()
	v.api = fullAPI(t, nil, nil)
	c.want(501, "GET /sandboxes/"+c.create("/sandboxes", `{"templateID":"base"}`)+"/network/log", "")

	require.NoError(t, errors.Join(v.violations...))
	assert.Empty(t, v.beyond, "the document lacks these")
	assert.ElementsMatch(t, documentedRoutes(v.spec), slices.Collect(maps.Keys(succeeded)), "each documented route must succeed here")
	for name, schema := range v.spec.Components.Schemas {
		assert.Empty(t, v.unseenFields(name, schema), "no request or response had these documented fields")
	}
}

// unseenFields does not follow references, since each component is checked once.
func (v *validator) unseenFields(name string, schema *openapi3.SchemaRef) (unseen []string) {
	if schema == nil || schema.Ref != "" {
		return nil
	}
	for _, part := range append(slices.Clone(schema.Value.AllOf), schema.Value.Items, schema.Value.AdditionalProperties.Schema) {
		unseen = append(unseen, v.unseenFields(name, part)...)
	}
	for key, field := range schema.Value.Properties {
		if !v.seen[field] {
			unseen = append(unseen, name+"."+key)
		}
		unseen = append(unseen, v.unseenFields(name+"."+key, field)...)
	}
	return unseen
}

func TestOurDocumentsCheckNoticesADifference(t *testing.T) {
	api := fullAPI(t, nil, nil)
	v := ownValidator(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sound := httptest.NewRecorder()
		api.ServeHTTP(sound, r)
		maps.Copy(w.Header(), sound.Header())
		w.Header().Set("X-Node", "7")
		w.WriteHeader(sound.Code)
		_, _ = w.Write(bytes.Replace(sound.Body.Bytes(), []byte(`"code":"no_effect"`), []byte(`"kind":"no_effect"`), 1))
	}))
	caller{v, t, exampletest.AdminKey}.create("/sandboxes", `{"templateID":"base","network":{"allowOut":["203.0.113.7"],"denyOut":[]}}`)
	assert.ErrorContains(t, errors.Join(v.violations...), `"code" is missing`)
	assert.Equal(t, map[string]bool{"response networkWarnings.kind": true, "header X-Node": true}, v.beyond)
	assert.Contains(t, v.unseenFields("Problem", v.spec.Components.Schemas["Problem"]), "Problem.code")
}
