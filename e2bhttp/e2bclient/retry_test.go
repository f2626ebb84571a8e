package e2bclient_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestClientRetriesOnlyWhatIsSafe(t *testing.T) {
	for _, c := range []struct {
		failure      reply
		safe, unsafe int // attempts
	}{
		{reply{err: &net.OpError{Op: "dial", Err: errors.New("refused")}}, 4, 4},
		{reply{status: 429}, 4, 4},
		{reply{err: io.ErrUnexpectedEOF}, 4, 1},
		{reply{status: 502}, 4, 1},
		{reply{status: 503, header: "Retry-After: 1"}, 4, 1},
		{reply{status: 504}, 4, 1},
		{reply{status: 500}, 1, 1},
		{reply{status: 400}, 1, 1},
		{reply{status: 409}, 1, 1},
		{reply{status: 429, header: "Should-Retry: false"}, 1, 1},
		{reply{status: 503, header: "Should-Retry: false"}, 1, 1},
		{reply{status: 409, header: "Should-Retry: True"}, 4, 4},
		{reply{status: 429, header: "Retry-After: 3600"}, 1, 1},
		{reply{status: 429, header: "Retry-After: 99999999999999999999"}, 1, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			attempts := func(call func(*e2bclient.Client) error) int {
				client, s := scripted(c.failure)
				assert.Error(t, call(client))
				assert.Equal(t, s.bodies[0], s.bodies[len(s.bodies)-1])
				return len(s.requests)
			}
			ctx := t.Context()
			assert.Equal(t, []int{c.safe, c.safe, c.safe, c.unsafe, c.unsafe}, []int{
				attempts(func(c *e2bclient.Client) error { return errOf(c.Get(ctx, "abc")) }),
				attempts(func(c *e2bclient.Client) error { return c.UpdateNetwork(ctx, "abc", network.Update{}) }),
				attempts(func(c *e2bclient.Client) error {
					return errOf(c.Create(ctx, e2bclient.CreateOptions{IdempotencyKey: "k"}))
				}),
				attempts(func(c *e2bclient.Client) error { return errOf(c.Create(ctx, e2bclient.CreateOptions{})) }),
				attempts(func(c *e2bclient.Client) error { return errOf(c.CreateKey(ctx, e2bclient.KeyOptions{Name: "ci"})) }),
			}, "%v", c.failure)
		})
	}
}

func TestClientBacksOffOrWaitsAsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, s := scripted(
			reply{status: 503, header: "Retry-After: " + time.Now().Add(20*time.Second).UTC().Format(http.TimeFormat)},
			reply{status: 429, header: "Retry-After: 7"},
			reply{status: 502, header: "Retry-After: soon"},
			reply{status: 204},
		)
		require.NoError(t, client.Kill(t.Context(), "abc"))
		assert.Equal(t, 20*time.Second, s.times[1].Sub(s.times[0]))
		assert.Equal(t, 7*time.Second, s.times[2].Sub(s.times[1]))
		assert.InDelta(t, 0.75, s.times[3].Sub(s.times[2]).Seconds(), 0.25)
	})
}

func TestTheContextEndsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, s := scripted(reply{status: 503, header: "Retry-After: 30"})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		start := time.Now()
		err := client.Kill(ctx, "abc")
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, sandbox.ErrUnavailable)

		ctx, cancel = context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		assert.ErrorIs(t, client.Kill(ctx, "abc"), sandbox.ErrUnavailable)
		assert.Equal(t, time.Second, time.Since(start), "a wait past the deadline is not begun")
		assert.Len(t, s.requests, 2)
	})
}

func TestARepeatedKillThatFindsNothingHasSucceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := scripted(reply{err: io.EOF}, reply{status: 404})
		assert.NoError(t, client.Kill(t.Context(), "abc"))
		client, _ = scripted(reply{status: 429}, reply{status: 404})
		assert.ErrorIs(t, client.Kill(t.Context(), "abc"), sandbox.ErrNotFound)
	})
}

// dropResponse executes the first request of a method, and then closes the connection.
func dropResponse(method string, api http.Handler) http.Handler {
	var lost atomic.Bool
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == method && !lost.Swap(true) {
			api.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		api.ServeHTTP(w, r)
	})
}

func TestALostResponseNeverMakesTwoSandboxes(t *testing.T) {
	for _, key := range []string{"", "job-1"} {
		runtime := &sandboxtest.Runtime{}
		_, err := clientOf(t, dropResponse(http.MethodPost, newAPI(runtime))).Create(t.Context(), e2bclient.CreateOptions{IdempotencyKey: key})
		assert.Equal(t, key == "", err != nil, "key %q: %v", key, err)
		assert.Len(t, runtime.Guests(), 1)
	}
}
