package e2bclient_test

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func allow(entry string) func(*network.Update) error {
	return func(u *network.Update) error {
		u.AllowOut = append(u.AllowOut, entry)
		return nil
	}
}

func TestTwentyConcurrentEditsAllSucceed(t *testing.T) {
	const callers = 20
	runtime := &sandboxtest.Runtime{}
	client := clientOf(t, newAPI(runtime))
	id := create(t, client, e2bclient.CreateOptions{Network: network.Config{AllowInternetAccess: new(bool)}})
	var want []string
	var edits atomic.Int32
	var read, done sync.WaitGroup
	read.Add(callers)
	for i := range callers {
		name := fmt.Sprintf("host%d.example.com", i)
		want = append(want, name)
		allHaveRead := sync.OnceFunc(func() { read.Done(); read.Wait() }) // so that 19 must lose
		done.Go(func() {
			defer allHaveRead()
			assert.NoError(t, client.EditNetwork(t.Context(), id, func(u *network.Update) error {
				allHaveRead()
				edits.Add(1)
				return allow(name)(u)
			}))
		})
	}
	done.Wait()
	assert.ElementsMatch(t, want, must(client.Get(t.Context(), id)).Network.Egress.AllowOut)
	assert.ElementsMatch(t, want, runtime.Guests()[0].Network.Egress.AllowOut)
	assert.GreaterOrEqual(t, int(edits.Load()), 2*callers-1)
}

func TestAnEditKeepsAllThatItDoesNotTouch(t *testing.T) {
	runtime := &sandboxtest.Runtime{}
	client := clientOf(t, newAPI(runtime))
	want := fullNetwork()
	id := create(t, client, e2bclient.CreateOptions{Network: want})
	require.NoError(t, client.EditNetwork(t.Context(), id, allow("new.example.com")))
	want.Egress.AllowOut = append(want.Egress.AllowOut, "new.example.com")
	sameNetwork(t, want, runtime.Guests()[0].Network)
}

func TestAnEditNeverDropsAProxyPassword(t *testing.T) {
	runtime := &sandboxtest.Runtime{}
	client, password := clientOf(t, newAPI(runtime)), network.NewSecret("hunter2")
	id := create(t, client, e2bclient.CreateOptions{Network: network.Config{AllowInternetAccess: new(bool), Egress: network.Egress{
		Proxy: &network.Proxy{Address: "proxy.example.com:1080", Username: "user", Password: password},
	}}})
	require.NoError(t, client.EditNetwork(t.Context(), id, allow("203.0.113.1")))
	assert.True(t, runtime.Guests()[0].Network.Egress.Proxy.Password.Equal(password))
	err := client.EditNetwork(t.Context(), id, func(u *network.Update) error { u.Proxy.Address = "other.example.com:1080"; return nil })
	require.ErrorIs(t, err, e2bclient.ErrLossy)
	assert.ErrorContains(t, err, "set Proxy.Password")
	assert.EqualValues(t, 2, runtime.Guests()[0].Generation)

	require.NoError(t, client.EditNetwork(t.Context(), id, func(u *network.Update) error { u.Proxy.Password = password; return nil }))
	assert.True(t, runtime.Guests()[0].Network.Egress.Proxy.Password.Equal(password))
	require.NoError(t, client.EditNetwork(t.Context(), id, func(u *network.Update) error { u.Proxy = nil; return nil }))
	assert.Nil(t, runtime.Guests()[0].Network.Egress.Proxy)
}

func TestAnEmptyDenyOutSurvivesAnEdit(t *testing.T) {
	client := clientOf(t, newAPI(&sandboxtest.Runtime{}))
	id := create(t, client, e2bclient.CreateOptions{Network: network.Config{Egress: network.Egress{AllowOut: []string{"203.0.113.1"}, DenyOut: []string{}}}})
	require.NoError(t, client.EditNetwork(t.Context(), id, allow("203.0.113.2")))
	assert.Equal(t, []string{}, must(client.Get(t.Context(), id)).Network.Egress.DenyOut)
}

func TestAnEditThatCannotBeSafeWritesNothing(t *testing.T) {
	own := errors.New("the caller's own")
	for _, c := range []struct {
		header, network string
		is              error
		says            string
	}{
		{"", `{}`, e2bclient.ErrNoETag, "use UpdateNetwork"},
		{`Etag: "1"`, `{"denyPorts":[25]}`, e2bclient.ErrLossy, `"denyPorts"`},
		{`Etag: "1"`, `{"rules":{"a.example":[{"transform":{"query":{}}}]}}`, e2bclient.ErrLossy, `"query"`},
		{`Etag: "1"`, `null`, own, "own"},
	} {
		client, s := scripted(reply{status: 200, header: c.header, body: `{"sandboxID":"abc","gpu":1,"network":` + c.network + `}`})
		err := client.EditNetwork(t.Context(), "abc", func(*network.Update) error { return own })
		assert.ErrorIs(t, err, c.is)
		assert.ErrorContains(t, err, c.says)
		assert.Len(t, s.requests, 1)
	}
}

func TestAnEditWhoseResponseIsLostIsNotMadeTwice(t *testing.T) {
	runtime := &sandboxtest.Runtime{}
	client := clientOf(t, dropResponse(http.MethodPut, newAPI(runtime)))
	err := client.EditNetwork(t.Context(), create(t, client, e2bclient.CreateOptions{Network: network.Config{Egress: e2bclient.BlockAll()}}), allow("203.0.113.1"))
	assert.ErrorContains(t, err, "may or may not be stored")
	assert.Equal(t, []string{"203.0.113.1"}, runtime.Guests()[0].Network.Egress.AllowOut)
}

func TestAnEditGivesUp(t *testing.T) {
	for _, c := range []struct {
		put      reply
		is       error
		attempts int
	}{
		{reply{status: 412}, e2bhttp.ErrStale, 100},
		{reply{status: 409, body: `{"error_code":"conflict"}`}, sandbox.ErrConflict, 100},
		{reply{status: 409, body: `{"error_code":"sandbox_not_running"}`}, sandbox.ErrNotRunning, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			var replies []reply
			for range 101 {
				replies = append(replies, reply{status: 200, header: `Etag: W/"1"`, body: someSandbox}, c.put)
			}
			client, s := scripted(replies...)
			assert.ErrorIs(t, client.EditNetwork(t.Context(), "abc", allow("203.0.113.1")), c.is)
			assert.Len(t, s.requests, 2*c.attempts)
			assert.Equal(t, `W/"1"`, s.requests[1].Header.Get("If-Match"))
		})
	}
}

func TestAPatchIsNeverSentAsAReplacement(t *testing.T) {
	client, s := scripted(reply{status: 204})
	patch := network.Patch{Add: network.Additions{Rules: map[string][]network.Rule{"a.example": nil}}}
	require.NoError(t, client.UpdateNetwork(t.Context(), "abc", network.Update{Patch: &patch}))
	assert.Equal(t, http.MethodPatch, s.requests[0].Method)
	assert.JSONEq(t, `{"add":{"rules":{"a.example":[]}}}`, s.bodies[0])

	require.ErrorContains(t, client.UpdateNetwork(t.Context(), "abc", network.Update{Patch: &patch, Egress: e2bclient.BlockAll()}), "one or the other")
	assert.Len(t, s.requests, 1)
}

func TestARevokeThatChangesNothingSaysWhy(t *testing.T) {
	client := clientOf(t, newAPI(&sandboxtest.Runtime{}))
	id := create(t, client, e2bclient.CreateOptions{Network: network.Config{Egress: e2bclient.AllowOnly("*.example.com")}})
	revoke := network.Patch{Remove: network.Removals{AllowOut: []string{"a.example.com"}}}
	for _, err := range []error{client.Revoke(t.Context(), id, "a.example.com"), errOf(client.PreviewNetwork(t.Context(), id, network.Update{Patch: &revoke}))} {
		var refusal *e2bclient.Error
		require.ErrorAs(t, err, &refusal)
		assert.Equal(t, "still_allowed", refusal.Code)
		assert.Contains(t, refusal.Message, "*.example.com")
		assert.NotErrorIs(t, err, sandbox.ErrConflict)
	}
}
