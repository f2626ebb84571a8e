package dial

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// slowCache is a lookupCache whose lookups take a second of the fake clock.
type slowCache struct {
	lookupCache
	ttl            time.Duration
	err            error
	asked, running atomic.Int64
}

var cachedAddrs = []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("203.0.113.2")}

func (c *slowCache) lookUp(ctx context.Context, name string) ([]netip.Addr, error) {
	return c.get(ctx, name, func(ctx context.Context, _ string) ([]netip.Addr, time.Duration, error) {
		c.asked.Add(1)
		c.running.Add(1)
		defer c.running.Add(-1)
		select {
		case <-time.After(time.Second):
			return slices.Clone(cachedAddrs), c.ttl, c.err
		case <-ctx.Done():
			return nil, 0, ctx.Err()
		}
	}, func(work func()) { go work() })
}

// has looks a name up, and reports whether the cache had it.
func (c *slowCache) has(name string) bool {
	before := c.asked.Load()
	_, _ = c.lookUp(context.Background(), name)
	return c.asked.Load() == before
}

func TestALookupIsKeptForItsTTL(t *testing.T) {
	for ttl, kept := range map[time.Duration]time.Duration{time.Minute: time.Minute, 24 * time.Hour: maxCacheTTL} {
		synctest.Test(t, func(t *testing.T) {
			c := &slowCache{ttl: ttl}
			assert.False(t, c.has("a"))
			time.Sleep(kept - time.Nanosecond)
			assert.True(t, c.has("a"))
			time.Sleep(time.Nanosecond)
			assert.False(t, c.has("a"))
		})
	}
}

func TestAnErrorOrAZeroTTLIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []*slowCache{{}, {ttl: time.Minute, err: errors.New("no such host")}} {
			assert.False(t, c.has("a"))
			assert.False(t, c.has("a"))
		}
	})
}

func TestConcurrentLookupsAreJoinedAndGetTheirOwnCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &slowCache{ttl: time.Minute}
		use := func() {
			addrs, err := c.lookUp(t.Context(), "a")
			assert.NoError(t, err)
			assert.Equal(t, cachedAddrs, addrs)
			clear(addrs)
		}
		first, leave := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		callers.Go(func() {
			_, err := c.lookUp(first, "a")
			assert.ErrorIs(t, err, context.Canceled)
		})
		synctest.Wait()
		for range 20 {
			callers.Go(use)
		}
		synctest.Wait()
		leave() // the caller that started the lookup
		callers.Wait()
		use()
		use()
		assert.EqualValues(t, 1, c.asked.Load())
	})
}

func TestLookupsInProgressAreBoundedAndEndWithTheirCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &slowCache{ttl: time.Minute}
		ctx, leave := context.WithCancel(t.Context())
		for i := range 3 * maxLookups {
			go func() { _, _ = c.lookUp(ctx, fmt.Sprint(i)) }()
		}
		synctest.Wait()
		assert.EqualValues(t, maxLookups, c.running.Load())
		leave()
		synctest.Wait()
		assert.Zero(t, c.running.Load())
		assert.Empty(t, c.pending)
	})
}

func TestAFullCacheDropsTheLeastRecentlyUsedName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &slowCache{ttl: time.Hour}
		c.has("busy")
		c.has("idle")
		for i := range maxCachedAddresses/len(cachedAddrs) - 1 {
			c.has(fmt.Sprint(i))
			require.True(t, c.has("busy"))
		}
		assert.Len(t, c.names, maxCachedAddresses/len(cachedAddrs))
		assert.True(t, c.has("0"))
		assert.False(t, c.has("idle"))
	})
}
