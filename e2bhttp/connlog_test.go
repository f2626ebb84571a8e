package e2bhttp_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
)

const onlyPyPI = `{"allowOut":["pypi.org"],"denyOut":["0.0.0.0/0"]}`

type readerFunc func(context.Context, string) (connlog.Log, error)

func (f readerFunc) ReadLog(ctx context.Context, id string) (connlog.Log, error) { return f(ctx, id) }

// networkAPI reaches the network routes of one sandbox, as its owner and as another.
type networkAPI struct {
	client
	stranger client
	id, path string // the path ends in "/network"
}

func (api networkAPI) ref() sandbox.Ref { return sandbox.Ref{Owner: "red", ID: api.id} }

// onBothHandlers runs test against a Handler, and against a NetworkHandler with the same records.
func onBothHandlers(t *testing.T, logs func() connlog.Reader, create string, test func(*testing.T, networkAPI)) {
	for _, name := range []string{"Handler", "NetworkHandler"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				reader := logs()
				admin := newAPI(t, func(s *setup) { s.handler.Logs = reader })
				api := networkAPI{client: admin.newKey("red"), stranger: admin.newKey("blue")}
				path := api.create(create)
				api.id, api.path = strings.TrimPrefix(path, "/sandboxes/"), path+"/network"
				if name == "NetworkHandler" {
					api.handler = ownHandler(api, reader)
					api.stranger.handler = api.handler
				}
				test(t, api)
			})
		})
	}
}

func ownHandler(api networkAPI, logs connlog.Reader) http.Handler {
	ref := func(r *http.Request, id string) sandbox.Ref {
		return sandbox.Ref{ID: id, Owner: map[string]string{api.token: "red", api.stranger.token: "blue"}[r.Header.Get("X-Api-Key")]}
	}
	change := func(dryRun bool) func(*http.Request, string, network.Update) (network.Admission, error) {
		return func(r *http.Request, id string, u network.Update) (admitted network.Admission, err error) {
			_, err = api.sandboxes.UpdateNetwork(r.Context(), ref(r, id), u, sandbox.UpdateOptions{DryRun: dryRun, OnAdmit: func(a network.Admission) { admitted = a }})
			return admitted, err
		}
	}
	return &e2bhttp.NetworkHandler{
		Profile: network.E2B(), Logs: logs, Logger: api.logger, Change: change(false), Preview: change(true),
		Config: func(r *http.Request, id string) (network.Config, error) {
			sb, err := api.sandboxes.Get(r.Context(), ref(r, id))
			return sb.Network, err
		},
	}
}

func noLogs() connlog.Reader { return nil }

func withNetwork(body string) string {
	return `{"templateID":"base","timeout":3600,"network":` + body + `}`
}

// connect records a connection under the sandbox's present policy, as an enforcer does.
func (api networkAPI) connect(logs *connlog.Recorder, host string) {
	policy, err := network.E2B().Compile(api.records()[0].Network)
	require.NoError(api.t, err)
	d := network.Destination{Host: host, Addr: netip.MustParseAddrPort("203.0.113.7:443")}
	logs.Open(api.id).Record(d, policy.Route(d).Decision)
}

func hostsOf(rows []connlog.Row) (hosts []string) {
	for _, row := range rows {
		hosts = append(hosts, row.Host)
	}
	return hosts
}

func TestTheLogLeadsToTheUpdateThatFixesADenial(t *testing.T) {
	logs := &connlog.Recorder{}
	onBothHandlers(t, func() connlog.Reader { return logs }, withNetwork(onlyPyPI), func(t *testing.T, api networkAPI) {
		assert.JSONEq(t, `{"entries":[],"dropped":0}`, api.send("GET "+api.path+"/log", "").want(200).Body.String())
		assert.JSONEq(t, `{"allowOut":[],"denied":[],"incomplete":false}`, api.send("GET "+api.path+"/suggestion", "").want(200).Body.String())
		api.send("HEAD "+api.path+"/log", "").want(200)
		api.connect(logs, "pypi.org")
		api.connect(logs, "cdn.example.net")

		for query, want := range map[string][]string{
			"": {"cdn.example.net", "pypi.org"}, "outcome=": {"cdn.example.net", "pypi.org"},
			"outcome=denied": {"cdn.example.net"}, "outcome=Allowed+": {"pypi.org"}, "outcome=failed": nil,
		} {
			assert.Equal(t, want, hostsOf(decoded[connlog.Log](api.send("GET "+api.path+"/log?"+query, "").want(200)).Entries), query)
		}
		assert.JSONEq(t, `{"allowOut":["pypi.org"],"denied":["cdn.example.net"],"incomplete":false}`, api.send("GET "+api.path+"/suggestion", "").Body.String())

		before := api.records()
		changes := decoded[connlog.Changes](api.send("POST "+api.path+"/preview", `{"allowOut":["cdn.example.net"],"denyOut":["0.0.0.0/0"]}`).want(200))
		assert.Equal(t, []string{"pypi.org"}, hostsOf(changes.NewlyDenied))
		assert.Equal(t, []string{"cdn.example.net"}, hostsOf(changes.NewlyAllowed))
		assert.Empty(t, cmp.Diff(before, api.records()))
	})
}

func TestAnotherOwnerCannotReadALog(t *testing.T) {
	unread := readerFunc(func(context.Context, string) (connlog.Log, error) { panic("the log was read") })
	onBothHandlers(t, func() connlog.Reader { return unread }, "", func(t *testing.T, api networkAPI) {
		for _, route := range []string{"GET %s/log", "GET %s/suggestion", "POST %s/preview"} {
			foreign := api.stranger.send(fmt.Sprintf(route, api.path), "{}").want(404)
			assert.Equal(t, api.send(fmt.Sprintf(route, "/sandboxes/missing/network"), "{}").want(404).failure(), foreign.failure())
		}
	})
}

func TestBadRequestsToTheLogRoutes(t *testing.T) {
	onBothHandlers(t, func() connlog.Reader { return &connlog.Recorder{} }, "", func(t *testing.T, api networkAPI) {
		for _, query := range []string{"outcome=blocked", "outcome=denied&outcome=failed", "outcome=%zz"} {
			api.send("GET "+api.path+"/log?"+query, "").want(400)
		}
		assert.Equal(t, "GET", api.send("PUT "+api.path+"/log", "{}").want(405).Header().Get("Allow"))
		assert.Equal(t, "POST", api.send("GET "+api.path+"/preview", "").want(405).Header().Get("Allow"))
		for _, body := range []string{"", "{", `{"deny_out":[]}`, `{"allowOut":["a.com"]}`, `{"allowOut":["@pypi"]}`, `{"allowPublicTraffic":false}`} {
			assert.Equal(t, api.send("PUT "+api.path, body).want(400).failure(), api.send("POST "+api.path+"/preview", body).want(400).failure())
		}
	})
}

func TestWithoutALogOnlyPreviewWorks(t *testing.T) {
	for _, logs := range []connlog.Reader{
		nil, (*connlog.Recorder)(nil),
		readerFunc(func(context.Context, string) (connlog.Log, error) { return connlog.Log{}, errors.ErrUnsupported }),
	} {
		onBothHandlers(t, func() connlog.Reader { return logs }, "", func(t *testing.T, api networkAPI) {
			assert.Equal(t, "unsupported", api.send("GET "+api.path+"/log", "").want(501).failure().Code)
			api.send("GET "+api.path+"/suggestion", "").want(501)
			preview := api.send("POST "+api.path+"/preview", noEffect).want(200)
			assert.Contains(t, preview.field("warnings"), `"no_effect"`)
			assert.Equal(t, "[][]", preview.field("newlyDenied")+preview.field("newlyAllowed"))
			assert.NotContains(t, api.log.String(), `"level":"ERROR"`)
		})
	}
}

func TestAHungReaderGets503AndDelaysNoUpdate(t *testing.T) {
	hung := readerFunc(func(ctx context.Context, _ string) (connlog.Log, error) {
		<-ctx.Done()
		return connlog.Log{}, errors.Join(errFault, sandbox.ErrNotFound)
	})
	onBothHandlers(t, func() connlog.Reader { return hung }, "", func(t *testing.T, api networkAPI) {
		for _, route := range []string{"GET %s/log", "GET %s/suggestion", "POST %s/preview"} {
			start, done := time.Now(), make(chan response)
			go func() { done <- api.send(fmt.Sprintf(route, api.path), "{}") }()
			synctest.Wait()
			api.send("PUT "+api.path, "{}").want(204)
			assert.Zero(t, time.Since(start))

			r := (<-done).want(503)
			assert.Equal(t, 5*time.Second, time.Since(start))
			assert.Equal(t, "log_unavailable", r.failure().Code)
			assert.NotContains(t, r.Body.String(), "db.internal")
		}
		assert.Contains(t, api.log.String(), "db.internal")
	})
}

func TestAGuestsNamesStayText(t *testing.T) {
	const host = "\"}]<script>\x1b[2J\r\nX: y"
	raw := readerFunc(func(context.Context, string) (connlog.Log, error) {
		return connlog.Log{Entries: []connlog.Row{{Protocol: "tcp", Host: host, Port: 443, Outcome: connlog.Denied, Reason: network.ReasonDenyOut}}}, nil
	})
	onBothHandlers(t, func() connlog.Reader { return raw }, "", func(t *testing.T, api networkAPI) {
		r := api.send("GET "+api.path+"/log", "").want(200)
		assert.Equal(t, []string{host}, hostsOf(decoded[connlog.Log](r).Entries))
		assert.NotContains(t, r.Body.String(), "\x1b")
		assert.Equal(t, "nosniff", r.Header().Get("X-Content-Type-Options"))
		assert.Equal(t, "[]", api.send("GET "+api.path+"/suggestion", "").want(200).field("denied"))
	})
}

func TestANetworkHandlerServesNoLogWithoutAnOwnerCheck(t *testing.T) {
	c := client{backend: newBackend(t), ctx: t.Context()}
	c.handler = &e2bhttp.NetworkHandler{Logger: c.logger}
	c.send("GET /vms/a/network/log", "").want(501)
	c.handler = &e2bhttp.NetworkHandler{Logger: c.logger, Logs: &connlog.Recorder{}}
	c.send("GET /vms/a/network/log", "").want(500)
	assert.Contains(t, c.log.String(), "needs a Config")
}
