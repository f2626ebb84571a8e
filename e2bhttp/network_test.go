package e2bhttp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/internal/testkit/vectors"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestValidationVectors(t *testing.T) {
	for _, row := range vectors.Validations(t) {
		api := newAPI(t)
		for _, route := range []string{"POST /sandboxes", "POST /v2/sandboxes"} {
			r := api.send(route, string(row.Body))
			r.request = row.Name
			if row.Want == "accept" {
				r.want(201)
			} else {
				r.want(400)
				api.requireEmpty()
			}
		}

		// A network that a create refuses is refused as an update too.
		var body struct{ Network json.RawMessage }
		_ = json.Unmarshal(row.Body, &body)
		if _, err := network.E2B().ParseCreate([]byte(`{"network":` + string(body.Network) + `}`)); err != nil && row.Want == "reject" {
			path := api.create(`{"templateID":"base","network":{"denyOut":["1.1.1.1"]}}`)
			records, guests := api.records(), api.runtime.Guests()
			api.send("PUT "+path+"/network", string(body.Network)).want(400)
			assert.Empty(t, cmp.Diff(records, api.records()), row.Name)
			assert.Empty(t, cmp.Diff(guests, api.runtime.Guests()), row.Name)
		}
	}
}

func TestExplainAgreesWithTheDecisionVectors(t *testing.T) {
	api := newAPI(t)
	for _, row := range vectors.Decisions(t) {
		path := api.create(string(row.Body))
		for _, probe := range row.Probes {
			r := api.send("POST "+path+"/network/explain", fmt.Sprintf(`{"host":%q,"ip":%q,"port":%d}`, probe.Host, probe.IP, probe.Port)).want(200)
			assert.Equal(t, probe.Allow, decoded[network.Decision](r).Allowed, "%s: %+v", row.Name, probe)
		}
	}
	path := api.create(`{"templateID":"base","network":{"allowOut":["*.A.com"],"denyOut":["0.0.0.0/0"]}}`)
	const question = `{"host":"b.a.com ","ip":" 203.0.113.7","port":443}`
	assert.JSONEq(t, `{"allowed":true,"reason":"allowOut","entry":"*.A.com","networkStatus":"enforced"}`, api.send("POST "+path+"/network/explain", question).Body.String())

	narrowed := api.replica(func(s *setup) { s.sandboxes.Profile = network.Profile{} })
	narrowed.send("POST "+path+"/network/explain", question).want(500)
}

func TestAnUpdateReplacesAndAGetCanBeSentBack(t *testing.T) {
	api := newAPI(t)
	path := api.create(`{"templateID":"base","network":{"allowOut":["1.1.1.1"],"denyOut":[],"dnsServers":[],"allowPublicTraffic":false}}`)
	api.send("PUT "+path+"/network", api.send("GET "+path, "").field("network")).want(204)
	api.send("PUT "+path+"/network", `{"allowPublicTraffic":true}`).want(400)

	api.send("PUT /kruise/api"+path+"/network", `{"allow_internet_access":false}`).want(204)
	api.send("POST "+path+"/pause", "").want(204)
	api.send("POST /v2"+path+"/connect", "").want(201)
	got := api.send("GET "+path, "")
	assert.Equal(t, `false {"allowPublicTraffic":false}`, got.field("allowInternetAccess")+" "+got.field("network"))
	assert.False(t, *api.runtime.Guests()[0].Network.AllowInternetAccess)
}

func TestSixtyFourUpdatesInParallelAllSucceedAndNeverMix(t *testing.T) {
	policy := func(i int) string { return fmt.Sprintf(`{"allowOut":["1.1.1.%d"],"denyOut":["2.2.2.%[1]d"]}`, i) }
	api := newAPI(t)
	replicas := []client{api, api.replica()}
	path := api.create(`{"templateID":"base","network":` + policy(64) + `}`)
	whole := func(e network.Egress) bool {
		return len(e.AllowOut) == 1 && len(e.DenyOut) == 1 && e.AllowOut[0][6:] == e.DenyOut[0][6:]
	}

	var writers, readers sync.WaitGroup
	var finished atomic.Bool
	readers.Go(func() {
		for more := true; more; more = !finished.Load() {
			assert.True(t, whole(decoded[e2bhttp.NetworkInfo](api.send("GET "+path, "")).Network.Egress))
			assert.True(t, whole(api.runtime.Guests()[0].Network.Egress))
		}
	})
	for i := range 64 {
		writers.Go(func() { assert.Equal(t, 204, replicas[i%2].send("PUT "+path+"/network", policy(i)).Code) })
	}
	writers.Wait()
	finished.Store(true)
	readers.Wait()

	record, guest := api.records()[0], api.runtime.Guests()[0]
	assert.Equal(t, []int64{65, 65, 65}, []int64{record.Generation, record.AppliedGeneration, guest.Generation})
	assert.Empty(t, cmp.Diff(record.Network, guest.Network))
}

func TestOfUpdatesWithOneIfMatchExactlyOneWins(t *testing.T) {
	api := newAPI(t)
	replicas, path := []client{api, api.replica()}, api.create("")
	tag := api.send("GET "+path, "").Header().Get("ETag")
	statuses := make([]int, 16)
	var writers sync.WaitGroup
	for i := range statuses {
		writers.Go(func() { statuses[i] = replicas[i%2].send("PUT "+path+"/network", `{}`, "If-Match", tag).Code })
	}
	writers.Wait()
	counts := map[int]int{}
	for _, status := range statuses {
		counts[status]++
	}
	assert.Equal(t, map[int]int{204: 1, 412: 15}, counts)

	// Another writer that wins between this request's check and its write is seen too.
	tag = api.send("GET "+path, "").Header().Get("ETag")
	api.store.Hook = func(call hookstore.Call, do func() error) error {
		if call.Method == "Update" {
			api.store.Hook = nil
			replicas[1].send("PUT "+path+"/network", `{}`, "If-Match", tag).want(204)
		}
		return do()
	}
	api.send("PUT "+path+"/network", `{}`, "If-Match", tag).want(412)
}

func TestIfMatchAsPeopleAndProxiesWriteIt(t *testing.T) {
	for header, matches := range map[string]bool{`"7"`: true, `7`: true, `W/"7"`: true, `"6", "7"`: true, `*`: true, `"6"`: false, `"77"`: false, ``: false} {
		r := httptest.NewRequest(http.MethodPut, "/", nil)
		r.Header.Set("If-Match", header)
		assert.Equal(t, matches, e2bhttp.CheckIfMatch(r, 7) == nil, header)
	}
}

func TestAnUpdateThatCannotFinishSaysHowFarItGot(t *testing.T) {
	api := newAPI(t, func(s *setup) { s.sandboxes.Retry.Attempts = 2 })
	path := api.create("")
	api.store.Hook = hookstore.Failing("Update", sandbox.ErrConflict)
	assert.Equal(t, "conflict", api.send("PUT "+path+"/network", `{}`).want(409).failure().Code)

	api.store.Hook = nil
	api.during(sandboxtest.CallApplyNetwork, func() error { return &e2bhttp.Error{Status: 502} })
	assert.Equal(t, "network_not_applied", api.send("PUT "+path+"/network", `{"denyOut":["1.1.1.1"]}`).want(500).failure().Code)
	assert.Equal(t, `{"denyOut":["1.1.1.1"]}`, api.send("GET "+path, "").field("network"))
}

func TestA4xxFromTheRuntimeUndoesTheUpdate(t *testing.T) {
	api := newAPI(t)
	path := api.create(`{"templateID":"base","network":{"denyOut":["1.1.1.1"]}}`)
	api.runtime.Before = func(_ context.Context, call sandboxtest.Call, sb sandbox.Sandbox) error {
		if call == sandboxtest.CallApplyNetwork && len(sb.Network.Egress.DenyOut) > 1 {
			return &e2bhttp.Error{Status: 422, Message: "too many entries for this node"}
		}
		return nil
	}
	refusal := api.send("PUT "+path+"/network", `{"denyOut":["1.1.1.1","2.2.2.2"]}`).want(422).failure()
	assert.Equal(t, "too many entries for this node", refusal.Message)
	assert.Equal(t, `{"denyOut":["1.1.1.1"]}`, api.send("GET "+path, "").field("network"))
}

func TestTheNetworkHandlerWorksAlone(t *testing.T) {
	var calls []string
	alone := &e2bhttp.NetworkHandler{Logger: slog.New(slog.DiscardHandler), Update: func(_ *http.Request, id string, u network.Update) error {
		if id == "missing" {
			return fmt.Errorf("vm table: %w", sandbox.ErrNotFound)
		}
		calls = append(calls, fmt.Sprint(id, u.DenyOut))
		return nil
	}}
	c := client{backend: &backend{t: t}, handler: alone, ctx: t.Context()}
	c.send("PUT /any/vms/a%2Fb/network", `{"denyOut":["1.1.1.1"]}`).want(204)
	c.send("PUT /vms/a/network", `{"denyOut":["::1"]}`).want(400)
	c.send("PUT /vms/a/network", strings.Repeat(" ", 1<<20+1)).want(413)
	c.send("PUT /vms/missing/network", `{}`).want(404)
	c.send("GET /vms/a/network", ``).want(405)
	c.send("PUT /vms/a", `{}`).want(500)
	assert.Equal(t, []string{"a/b[1.1.1.1]"}, calls)
}

func TestTheNetworkHandlersUpdateOutlivesItsClientButNotItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, hangUp := context.WithCancel(t.Context())
		alone := &e2bhttp.NetworkHandler{Timeout: time.Second, Update: func(r *http.Request, _ string, _ network.Update) error {
			hangUp()
			<-r.Context().Done()
			return nil
		}}
		start := time.Now()
		client{backend: &backend{t: t}, handler: alone, ctx: ctx}.send("PUT /vms/a/network", `{}`).want(204)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestDecodeCreateLeavesTheBodyToTheHost(t *testing.T) {
	const body = `{"size":3,"network":{"denyOut":["1.1.1.1"]}}`
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("\xef\xbb\xbf"+body))
	config, err := e2bhttp.DecodeCreate(r, network.Profile{})
	require.NoError(t, err)
	rest, err := io.ReadAll(r.Body)
	require.NoError(t, err)
	assert.Equal(t, body, string(rest))

	info := e2bhttp.NewNetworkInfo(config)
	config.Egress.DenyOut[0] = "changed"
	assert.Equal(t, []string{"1.1.1.1"}, info.Network.DenyOut)

	_, err = e2bhttp.DecodeCreate(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)), network.Profile{MaxBodyBytes: 10})
	assert.Equal(t, 413, e2bhttp.AsError(err).Status)
}
