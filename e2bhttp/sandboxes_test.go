package e2bhttp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/internal/testkit/vectors"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestThePythonSDKGetsWhatItNeeds(t *testing.T) {
	identity := []string{"sandboxID", "templateID", "clientID", "envdVersion"}
	listed := append([]string{"startedAt", "endAt", "state", "cpuCount", "memoryMB", "diskSizeMB"}, identity...)
	connection := append([]string{"trafficAccessToken"}, identity...)
	responses := []struct {
		status   int
		required []string
	}{{201, connection}, {200, listed}, {204, nil}, {200, listed}, {204, nil}, {201, connection}, {204, nil}, {204, nil}, {204, nil}}

	for _, prefix := range []string{"", "/kruise/api"} {
		api, id, requests := newAPI(t), "", vectors.PythonSDK(t)
		require.Len(t, requests, len(responses))
		for i, request := range requests {
			r := api.send(request.Method+" "+prefix+strings.ReplaceAll(request.Path, "{id}", id), string(request.Body)).want(responses[i].status)
			assert.NotContains(t, r.Body.String(), ":null")
			if i == 0 {
				id = r.text("sandboxID")
				assert.Regexp(t, `^[a-z0-9]+$`, id)
			}
			if strings.Contains(request.Path, "?") {
				items := decoded[[]json.RawMessage](r)
				require.Len(t, items, 1, "the metadata filter must match")
				r.Body.Reset()
				r.Body.Write(items[0])
			}
			for _, name := range responses[i].required {
				assert.NotEmpty(t, r.field(name), "%s lacks %s", r.request, name)
			}
		}
		api.requireEmpty()
	}
}

func TestCreateConnectAndGetShowTheNetworkAsWritten(t *testing.T) {
	const written = `{"allowOut":["API.example.com.","  203.0.113.77/24"],"denyOut":[],"dnsServers":[],
		"rules":{"api.example.com":[{"transform":{"headers":{"x-key":"<a&b>"}}}],"b.example":[]},
		"egressProxy":{"address":"p.example:1080","username":"u",PASSWORD"tls":{"enabled":true}},
		"allowPublicTraffic":false,"maskRequestHost":"localhost:${PORT}","httpsPorts":[8443]}`
	api := newAPI(t)
	for _, version := range []string{"", "/v2"} {
		created := api.send("POST "+version+"/sandboxes",
			`{"templateID":"base","allow_internet_access":false,"network":`+strings.Replace(written, "PASSWORD", `"password":"p",`, 1)+`}`).want(201)
		path := "/sandboxes/" + created.text("sandboxID")
		api.send("POST "+path+"/pause", "").want(204)
		connected := api.send("POST "+version+path+"/connect", `{"timeout":60}`).want(201)
		got := api.send("GET "+path, "").want(200)
		for _, r := range []response{created, connected, got} {
			assert.JSONEq(t, strings.Replace(written, "PASSWORD", "", 1), r.field("network"))
			assert.Equal(t, "false", r.field("allowInternetAccess"))
			assert.Equal(t, "no-store", r.Header().Get("Cache-Control"))
		}
		token := network.TrafficToken(tokenKey, created.text("sandboxID")).Reveal()
		assert.Equal(t, []string{token, token, ""},
			[]string{created.text("trafficAccessToken"), connected.text("trafficAccessToken"), got.text("trafficAccessToken")})
	}
	plain := api.send("POST /sandboxes", baseBody).want(201)
	assert.Empty(t, plain.field("network")+plain.field("allowInternetAccess")+plain.field("trafficAccessToken"))
}

// specRecorder keeps the last Spec that it was given.
type specRecorder struct {
	sandboxtest.Runtime
	spec sandbox.Spec
}

func (r *specRecorder) Start(ctx context.Context, sb sandbox.Sandbox, spec sandbox.Spec) (sandbox.Instance, error) {
	r.spec = spec
	return r.Runtime.Start(ctx, sb, spec)
}

func TestTheRuntimeGetsEveryFieldAndFillsTheResponse(t *testing.T) {
	runtime := &specRecorder{}
	runtime.Instance = sandbox.Instance{
		Handle: "node-7", Domain: "sbx.example", Alias: "py", EnvdVersion: "0.5.13", EnvdToken: network.NewSecret("envd"), CPUCount: 2, MemoryMB: 512, DiskSizeMB: 9,
	}
	synctest.Test(t, func(t *testing.T) {
		api := newAPI(t, func(s *setup) {
			s.sandboxes.Runtime, s.sandboxes.SupportsDiskOnly, s.sandboxes.SupportsMCP = runtime, true, true
		})
		path := api.create(`{"templateID":"base","envVars":{"A":"b"},"metadata":{"k":"v"},"autoPause":true,"autoPauseMemory":false,
			"mcp":{"x": [1]},"volumeMounts":[],"future":"y","iam":null,"secure":true,"network":{}}`)
		assert.Empty(t, cmp.Diff(map[string]network.Secret{"A": network.NewSecret("b")}, runtime.spec.Env))
		assert.Empty(t, cmp.Diff(map[string]network.Secret{
			"mcp": network.NewSecret(`{"x": [1]}`), "volumeMounts": network.NewSecret(`[]`), "future": network.NewSecret(`"y"`),
		}, runtime.spec.Extra))
		assert.Empty(t, cmp.Diff(sandbox.Lifecycle{AutoPause: true, DiskOnly: true}, runtime.spec.Lifecycle))
		assert.JSONEq(t, `{"sandboxID":"`+strings.TrimPrefix(path, "/sandboxes/")+`","templateID":"base","clientID":"e2bnet",
			"envdVersion":"0.5.13","alias":"py","state":"running","startedAt":"2000-01-01T00:00:00Z","endAt":"2000-01-01T00:00:15Z",
			"cpuCount":2,"memoryMB":512,"diskSizeMB":9,"metadata":{"k":"v"},"domain":"sbx.example","envdAccessToken":"envd",
			"networkStatus":"enforced","lifecycle":{"onTimeout":"pause","autoResume":false}}`, api.send("GET "+path, "").want(200).Body.String())
	})
}

func TestStatusesAndTimeoutsOverSandboxLifecycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newAPI(t)
		path := "/sandboxes/" + api.send("POST /v2/sandboxes", `{"templateID":"base"}`).want(201).text("sandboxID")
		for _, step := range []struct {
			request, body string
			status, left  int
			state         string
		}{
			{"POST %s/connect", `{"timeout":10}`, 200, 300, "running"},
			{"POST %s/connect", `{"timeout":400}`, 200, 400, "running"},
			{"POST %s/timeout", `{"timeout":20}`, 204, 20, "running"},
			{"POST %s/resume", `{}`, 409, 20, "running"},
			{"POST %s/pause", `{"memory":false}`, 400, 20, "running"},
			{"POST %s/pause", `{"memory":true}`, 204, 20, "paused"},
			{"POST %s/pause", `{}`, 409, 20, "paused"},
			{"PUT %s/network", `{}`, 409, 20, "paused"},
			{"POST %s/timeout", `{"timeout":30}`, 409, 20, "paused"},
			{"POST %s/resume", ``, 201, 15, "running"},
			{"POST %s/pause", `null`, 204, 15, "paused"},
			{"POST /v2%s/connect", `{}`, 201, 300, "running"},
			{"POST %s/timeout", `{"timeout":0}`, 204, 0, "running"},
		} {
			api.send(fmt.Sprintf(step.request, path), step.body).want(step.status)
			got := decoded[struct {
				State string
				EndAt time.Time
			}](api.send("GET "+path, "").want(200))
			assert.Equal(t, step.state, got.State, step)
			assert.Equal(t, time.Duration(step.left)*time.Second, time.Until(got.EndAt), step)
		}
		require.NoError(t, api.sandboxes.Reconcile(t.Context()))
		api.send("DELETE "+path, "").want(404)
	})
}

func TestAContendedPauseIsNever409(t *testing.T) {
	api := newAPI(t)
	path := api.create("")
	api.during(sandboxtest.CallPause, func() error {
		assert.Equal(t, "1", api.send("POST "+path+"/pause", "").want(503).Header().Get("Retry-After"))
		assert.Equal(t, "paused", api.send("GET "+path, "").want(200).text("state"))
		assert.Len(t, decoded[[]json.RawMessage](api.send("GET /v2/sandboxes?state=paused", "")), 1)
		api.send("PUT "+path+"/network", "{}").want(409)
		return nil
	})
	api.send("POST "+path+"/pause", "").want(204)
}

func TestAnIdempotencyKeyMakesOneSandboxOnAnyReplica(t *testing.T) {
	api := newAPI(t)
	other := api.replica()
	create := func(c client, body string) response {
		return c.send("POST /v2/sandboxes", body, "Idempotency-Key", "k-1")
	}
	api.store.Hook = hookstore.Failing("", errFault)
	assert.Empty(t, create(api, baseBody).want(503).Header().Get("Should-Retry"), "it is safe to repeat")
	api.store.Hook = nil
	api.during(sandboxtest.CallStart, func() error {
		early := create(other, baseBody).want(409)
		assert.Equal(t, "idempotency_in_progress true", early.failure().Code+" "+early.Header().Get("Should-Retry"))
		return nil
	})
	first := create(api, baseBody).want(201)
	assert.Regexp(t, `^[a-z0-9]{20}$`, first.text("sandboxID"))
	assert.Equal(t, first.Body, create(other, baseBody).want(201).Body)
	assert.Equal(t, "idempotency_request_mismatch", create(other, `{"templateID":"gpu"}`).want(409).failure().Code)
	assert.Len(t, api.runtime.Guests(), 1)

	api.runtime.Before = nil
	assert.NotEqual(t, first.text("sandboxID"), create(api.newKey("blue"), baseBody).want(201).text("sandboxID"))
}

func TestListFiltersAndPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newAPI(t)
		for i, metadata := range []string{`{"k 1":"a&b","z":"y"}`, `{"z":"y"}`, `{}`, `{"z":"y"}`} {
			time.Sleep(time.Second)
			if path := api.create(fmt.Sprintf(`{"templateID":"%d","metadata":%s}`, i, metadata)); i == 1 {
				api.send("POST "+path+"/pause", "").want(204)
			}
		}
		api.newKey("blue").create("")
		pages := func(target string) (all string) {
			for token := ""; ; all += "|" {
				r := api.send("GET "+target+"&nextToken="+url.QueryEscape(token), "").want(200)
				for _, item := range decoded[[]struct{ TemplateID string }](r) {
					all += item.TemplateID
				}
				if token = r.Header().Get("X-Next-Token"); token == "" {
					return all
				}
			}
		}
		for query, want := range map[string]string{
			"metadata=":                                   "3210",
			"limit=2":                                     "32|10",
			"limit=3&order=asc":                           "012|3",
			"metadata=k%2525201%3Da%252526b%26z%3Dy":      "0",
			"metadata=z=y&limit=1":                        "3|1|0",
			"state=running":                               "320",
			"state=paused&state=paused,+running":          "3210",
			"template=2":                                  "2",
			"startedAfter=2000-01-01T01:00:02.5+01:00":    "32",
			"template=none&order=desc&unknownParameter=1": "",
		} {
			assert.Equal(t, want, pages("/v2/sandboxes?"+query), query)
		}
		assert.Equal(t, "320", pages("/sandboxes?limit=1"))
		assert.Equal(t, "[]\n", api.send("GET /v2/sandboxes?template=none", "").Body.String())
	})
}
