package e2bhttp_test

import (
	"context"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func anyMetadata(s *setup) { s.sandboxes.Limits.MaxMetadataBytes = -1 }

// createLarge creates n sandboxes with 100 KB of metadata, and returns their paths.
func (c client) createLarge(n int) (paths []string) {
	for range n {
		paths = append(paths, c.create(`{"templateID":"base","timeout":3600,"metadata":{"a":"`+strings.Repeat("<", 100_000)+`"}}`))
	}
	return paths
}

func (r response) listedPaths() (paths []string) {
	for _, item := range decoded[[]struct{ SandboxID string }](r.want(200)) {
		paths = append(paths, "/sandboxes/"+item.SandboxID)
	}
	return paths
}

func TestPagesLargerThanTheBufferAreCompleteAndInOrder(t *testing.T) {
	api := newAPI(t, anyMetadata)
	created := api.createLarge(12)
	whole := api.send("GET /sandboxes", "")
	newestFirst := whole.listedPaths()
	require.ElementsMatch(t, created, newestFirst)
	assert.Less(t, whole.Body.Len(), 12*101_000)

	for _, order := range []string{"asc", "desc"} {
		first := api.send("GET /v2/sandboxes?limit=7&order="+order, "")
		second := api.send("GET /v2/sandboxes?limit=7&order="+order+"&nextToken="+first.Header().Get("X-Next-Token"), "")
		assert.Len(t, first.listedPaths(), 7)
		assert.Empty(t, second.Header().Get("X-Next-Token"))
		listed := append(first.listedPaths(), second.listedPaths()...)
		if order == "asc" {
			slices.Reverse(listed)
		}
		assert.Equal(t, newestFirst, listed, order)
	}
}

func TestAClientThatDoesNotReadIsDisconnectedAndASlowOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &countingStore{Store: sandbox.NewMemoryStore()}
		api := newAPI(t, anyMetadata, func(s *setup) { s.sandboxes.Store = store })
		api.createLarge(12)
		listener, server := make(pipeListener), &http.Server{Handler: api.handler}
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		list := func() net.Conn {
			near, far := net.Pipe()
			listener <- far
			_, err := fmt.Fprintf(near, "GET /sandboxes HTTP/1.1\r\nHost: test\r\nConnection: close\r\nX-API-Key: %s\r\n\r\n", adminToken)
			require.NoError(t, err)
			return near
		}

		store.read = 0
		stalled := list()
		time.Sleep(16 * time.Second)
		_, err := stalled.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
		assert.Equal(t, 3, store.read, "records read, to fill one buffer")

		var received strings.Builder
		for slow := list(); ; time.Sleep(10 * time.Second) {
			if _, err := io.CopyN(&received, slow, 100_000); err != nil {
				break
			}
		}
		assert.True(t, strings.HasSuffix(received.String(), "]\n\r\n0\r\n\r\n"), "the response is incomplete")
	})
}

// damagingStore cannot decode the records of the template "damaged".
type damagingStore struct{ sandbox.Store }

func damage(sb sandbox.Sandbox, err error) (sandbox.Sandbox, error) {
	if sb.TemplateID != "damaged" || sb.State == sandbox.Starting {
		return sb, err
	}
	return sandbox.Sandbox{ID: sb.ID, Owner: sb.Owner, StartedAt: sb.StartedAt, DueAt: sb.DueAt, Version: sb.Version}, sandbox.ErrUnreadable
}

func (s damagingStore) Get(ctx context.Context, id string) (sandbox.Sandbox, error) {
	return damage(s.Store.Get(ctx, id))
}

func (s damagingStore) List(ctx context.Context, scan sandbox.Scan) iter.Seq2[sandbox.Sandbox, error] {
	return func(yield func(sandbox.Sandbox, error) bool) {
		s.Store.List(ctx, scan)(func(sb sandbox.Sandbox, err error) bool { return yield(damage(sb, err)) })
	}
}

func TestOnlyItsOwnerLearnsOfADamagedRecord(t *testing.T) {
	api := newAPI(t, anyMetadata, func(s *setup) { s.sandboxes.Store = damagingStore{s.sandboxes.Store} })
	older, path, newer := api.create(""), api.create(`{"templateID":"damaged"}`), api.create("")
	id, stranger := strings.TrimPrefix(path, "/sandboxes/"), api.newKey("other")
	for _, request := range []string{"GET /sandboxes", "GET /v2/sandboxes"} {
		list := api.send(request, "")
		assert.ElementsMatch(t, []string{newer, older}, list.listedPaths())
		assert.Equal(t, "1", list.Header().Get("X-Unreadable-Count"))
		assert.Equal(t, id, list.Header().Get("X-Unreadable-Ids"))
		assert.Empty(t, stranger.send(request, "").want(200).Header().Get("X-Unreadable-Count"))
	}

	server := httptest.NewServer(api.handler)
	defer server.Close()
	sdk, err := e2bclient.New(e2bclient.Options{APIURL: server.URL, APIKey: network.NewSecret(adminToken), HTTPClient: server.Client()})
	require.NoError(t, err)
	var results []error
	for _, err := range sdk.List(t.Context(), e2bclient.ListOptions{PageSize: 1}) {
		results = append(results, err)
	}
	require.Len(t, results, 3)
	var missing *e2bclient.UnreadableError
	require.ErrorAs(t, results[2], &missing)
	assert.Equal(t, &e2bclient.UnreadableError{Count: 1, IDs: []string{id}}, missing)

	stranger.send("GET "+path, "").want(404)
	stranger.send("DELETE "+path, "").want(404)
	assert.Equal(t, "record_unreadable", api.send("GET "+path, "").want(500).failure().Code)
	api.send("DELETE "+path, "").want(204)
	assert.Len(t, api.runtime.Guests(), 2)
}

func TestDeletingAKeyStopsItsSandboxesAndEachChangeNamesItsKey(t *testing.T) {
	var events []string
	admin := newAPI(t, func(s *setup) {
		s.ownedByKeys = true
		s.sandboxes.OnAudit = func(_ context.Context, e sandbox.AuditEvent) {
			events = append(events, fmt.Sprint(e.Action, " ", e.Cause, " ", e.Actor))
		}
	})
	user := admin.newKey("red")
	user.send("PUT "+user.create("")+"/network", `{}`).want(204)
	admin.send("DELETE /api-keys/"+user.keyID, "").want(204)
	admin.requireEmpty()
	assert.Equal(t, []string{"create request " + user.keyID, "network request " + user.keyID, "kill key_gone "}, events)
}

func TestTheActorIsTheKeyWhereTeamsOwnSandboxes(t *testing.T) {
	var last sandbox.AuditEvent
	admin := newAPI(t, func(s *setup) { s.sandboxes.OnAudit = func(_ context.Context, e sandbox.AuditEvent) { last = e } })
	creator, killer := admin.newKey("red"), admin.newKey("red")
	killer.send("DELETE "+creator.create(""), "").want(204)
	assert.Equal(t, []string{"red", killer.keyID}, []string{last.Owner, last.Actor})
}
