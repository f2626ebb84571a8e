package e2bhttp_test

import (
	"context"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/sandbox"
)

func TestTotalRunningCountsAllPagesThatMatchTheFilters(t *testing.T) {
	api := newAPI(t)
	total := func(query string) string {
		return api.send("GET /v2/sandboxes?"+query, "").want(200).Header().Get("X-Total-Running")
	}
	assert.Equal(t, "0", total(""))
	api.newKey("other").create("")
	api.send("POST "+api.create("")+"/pause", "").want(204)
	api.create(`{"templateID":"python","metadata":{"a":"b"}}`)
	api.create("")
	api.create("")
	lastPage := "nextToken=" + api.send("GET /v2/sandboxes?limit=3", "").Header().Get("X-Next-Token")
	for query, want := range map[string]string{
		"": "3", "limit=1": "3", lastPage: "3", "state=running&limit=2&order=asc": "3",
		"metadata=a%3Db": "1", "template=base&limit=1": "2", "state=paused": "",
	} {
		assert.Equal(t, want, total(query), query)
	}
}

// countingStore counts the records that its lists yield.
type countingStore struct {
	sandbox.Store
	read int
}

func (s *countingStore) List(ctx context.Context, scan sandbox.Scan) iter.Seq2[sandbox.Sandbox, error] {
	return func(yield func(sandbox.Sandbox, error) bool) {
		for sb, err := range s.Store.List(ctx, scan) {
			if s.read++; !yield(sb, err) {
				return
			}
		}
	}
}

func TestTotalRunningIsOmittedWhenThereAreTooManyToCount(t *testing.T) {
	store := &countingStore{Store: sandbox.NewMemoryStore()}
	api := newAPI(t, func(s *setup) { s.sandboxes.Store = store })
	for range 1500 {
		api.create("")
	}
	store.read = 0
	assert.Empty(t, api.send("GET /v2/sandboxes?limit=1", "").want(200).Header().Values("X-Total-Running"))
	assert.Less(t, store.read, 1010)
}

func TestStartedAfterAsPeopleTypeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newAPI(t)
		api.create("")
		time.Sleep(2 * time.Minute)
		later := api.create("")
		for _, at := range []string{
			"2000-01-01T00:01:00Z", "2000-01-01T00:01:00%2B0000", "2000-01-01T00:01:00+0000", "2000-01-01T05:31:00.5+05:30",
			"1999-12-31T19:01:00-0500", "2000-01-01%2001:01:00%20%2B0100", "2000-01-01%2001:01:00%20+0100",
		} {
			list := decoded[[]struct{ SandboxID string }](api.send("GET /v2/sandboxes?startedAfter="+at, "").want(200))
			require.Len(t, list, 1, at)
			assert.Equal(t, later, "/sandboxes/"+list[0].SandboxID)
		}
		for _, at := range []string{"2000-01-01", "2000-01-01T00:01:00", "2000-01-01%2000:01:00", "946684860"} {
			api.send("GET /v2/sandboxes?startedAfter="+at, "").want(400)
		}
	})
}
