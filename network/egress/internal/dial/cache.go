package dial

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

const (
	// maxCachedAddresses bounds a sandbox's cache. Each name has at least one address.
	maxCachedAddresses = 512
	// maxCacheTTL bounds how long a mistaken TTL can keep an old address in use.
	maxCacheTTL = 5 * time.Minute
	// maxLookups bounds the lookups that one sandbox has at the resolver, which all
	// sandboxes share. The sandbox's other lookups wait.
	maxLookups = 64
)

// lookupCache holds one sandbox's lookups. Sandboxes share none of it, so a tenant
// cannot evict another's names, or learn from the timing which names another uses.
type lookupCache struct {
	mu        sync.Mutex
	names     map[string]*cachedName
	addresses int    // in names
	uses      uint64 // a clock that orders the uses of names
	pending   map[string]*sharedLookup
	running   chan struct{} // a semaphore of maxLookups
}

type cachedName struct {
	addrs    []netip.Addr
	expires  time.Time
	lastUsed uint64
}

// sharedLookup is a lookup in progress. It is canceled when its last caller leaves.
type sharedLookup struct {
	callers int // guarded by the cache's lock
	cancel  context.CancelFunc
	done    chan struct{}
	addrs   []netip.Addr
	err     error
}

type lookupFunc func(ctx context.Context, name string) ([]netip.Addr, time.Duration, error)

// get returns a copy of name's addresses. If they are neither cached nor pending, it
// uses spawn to run lookUp.
func (c *lookupCache) get(ctx context.Context, name string, lookUp lookupFunc, spawn func(func())) ([]netip.Addr, error) {
	c.mu.Lock()
	if cached := c.names[name]; cached != nil && time.Now().Before(cached.expires) {
		defer c.mu.Unlock()
		c.uses++
		cached.lastUsed = c.uses
		return slices.Clone(cached.addrs), nil
	}
	l := c.pending[name]
	if l == nil {
		l = c.start(ctx, name, lookUp, spawn)
	}
	l.callers++
	c.mu.Unlock()

	select {
	case <-l.done:
		return slices.Clone(l.addrs), l.err
	case <-ctx.Done():
		c.mu.Lock()
		defer c.mu.Unlock()
		if l.callers--; l.callers == 0 && c.pending[name] == l {
			delete(c.pending, name)
			l.cancel()
		}
		return nil, ctx.Err()
	}
}

// start needs the lock.
func (c *lookupCache) start(ctx context.Context, name string, lookUp lookupFunc, spawn func(func())) *sharedLookup {
	if c.pending == nil {
		c.names, c.pending, c.running = map[string]*cachedName{}, map[string]*sharedLookup{}, make(chan struct{}, maxLookups)
	}
	// The timeout ends a hung lookup that new callers keep joining.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Timeout)
	l := &sharedLookup{cancel: cancel, done: make(chan struct{}), err: flow.ErrPanicked}
	c.pending[name] = l
	spawn(func() {
		var ttl time.Duration
		defer func() { c.finish(name, l, ttl) }()
		select {
		case c.running <- struct{}{}:
			defer func() { <-c.running }()
			l.addrs, ttl, l.err = lookUp(ctx, name)
		case <-ctx.Done():
			l.err = ctx.Err()
		}
	})
	return l
}

func (c *lookupCache) finish(name string, l *sharedLookup, ttl time.Duration) {
	defer close(l.done)
	l.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending[name] != l {
		return
	}
	delete(c.pending, name)
	c.forget(name)
	if l.err != nil || ttl <= 0 {
		return
	}
	for c.addresses+len(l.addrs) > maxCachedAddresses {
		c.forget(c.leastUseful())
	}
	c.uses++
	c.names[name] = &cachedName{l.addrs, time.Now().Add(min(ttl, maxCacheTTL)), c.uses}
	c.addresses += len(l.addrs)
}

func (c *lookupCache) forget(name string) {
	if cached := c.names[name]; cached != nil {
		c.addresses -= len(cached.addrs)
		delete(c.names, name)
	}
}

// leastUseful returns an expired name, or else the least recently used one.
func (c *lookupCache) leastUseful() (found string) {
	now, oldest := time.Now(), c.uses
	for name, cached := range c.names {
		if !now.Before(cached.expires) {
			return name
		}
		if cached.lastUsed <= oldest {
			found, oldest = name, cached.lastUsed
		}
	}
	return found
}
