package e2bclient_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestFollowYieldsRowsUntilTheSandboxIsKilled(t *testing.T) {
	server := httptest.NewServer(newAPI(&sandboxtest.Runtime{}))
	defer server.Close()
	client := must(e2bclient.New(e2bclient.Options{APIURL: server.URL}))
	id := create(t, client, e2bclient.CreateOptions{})
	deny := func(host string) {
		logs.Open(id).Record(network.Destination{Host: host, Addr: netip.MustParseAddrPort("203.0.113.7:443")}, network.Decision{Reason: network.ReasonDenyOut})
	}
	deny("first.example")
	for range client.FollowNetworkLog(t.Context(), id, "") {
		break
	}
	var hosts []string
	for row, err := range client.FollowNetworkLog(t.Context(), id, connlog.Denied) {
		require.NoError(t, err)
		if hosts = append(hosts, row.Host); len(hosts) == 1 {
			deny("second.example")
		} else {
			require.NoError(t, client.Kill(t.Context(), id))
		}
	}
	assert.Equal(t, []string{"first.example", "second.example"}, hosts)
}

func follow(ctx context.Context, client *e2bclient.Client) (rows int, err error) {
	for _, err = range client.FollowNetworkLog(ctx, "abc", "") {
		if err == nil {
			rows++
		}
	}
	return rows, err
}

func TestFollowConnectsAgainToLearnWhyAStreamEnded(t *testing.T) {
	const eventStream = "Content-Type: text/event-stream; charset=utf-8"
	oneRow := reply{status: 200, header: eventStream, body: ":\n\ndata:{\"outcome\":\"denied\"}\r\n\r\ndata: {\"outco"}
	for _, c := range []struct {
		replies []reply
		rows    int
		want    error
	}{
		{[]reply{oneRow, {status: 503}, oneRow, {status: 404}}, 2, nil},
		{[]reply{oneRow, {status: 401}}, 1, apikey.ErrInvalid},
		{[]reply{{status: 404}}, 0, sandbox.ErrNotFound},
		{[]reply{{status: 200, header: "Content-Type: application/json", body: `{"entries":[]}`}}, 0, errors.ErrUnsupported},
		{[]reply{{status: 200, header: eventStream}}, 0, context.DeadlineExceeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			client, _ := scripted(c.replies...)
			rows, err := follow(ctx, client)
			assert.ErrorIs(t, err, c.want, c.replies)
			assert.Equal(t, c.rows, rows, c.replies)
		})
	}
	client, _ := scripted(reply{status: 200, header: eventStream, body: "data: hello\n\n"})
	_, err := follow(t.Context(), client)
	assert.ErrorContains(t, err, "not a row")
}

// silentStreams is a transport whose streams stay open and send nothing.
type silentStreams struct{ opened int }

func (s *silentStreams) RoundTrip(r *http.Request) (*http.Response, error) {
	s.opened++
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: silentBody{r.Context()}}, nil
}

type silentBody struct{ ctx context.Context }

func (b silentBody) Read([]byte) (int, error) { <-b.ctx.Done(); return 0, b.ctx.Err() }
func (b silentBody) Close() error             { return nil }

func TestFollowOutlastsTheClientsTimeoutButNotAMinuteOfSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := &silentStreams{}
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		defer cancel()
		_, err := follow(ctx, must(e2bclient.New(e2bclient.Options{HTTPClient: &http.Client{Transport: transport, Timeout: time.Second}})))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 2, transport.opened)
	})
}
