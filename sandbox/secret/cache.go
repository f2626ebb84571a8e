package secret

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/e2bnet/e2bnet/internal/hostlist"
	"github.com/e2bnet/e2bnet/network"
)

// maxCached counts missing names too.
const maxCached = 8192

// result is the immutable outcome of one read of the Store.
type result struct {
	value network.Secret
	hosts hostlist.List
	// bound says that the hosts keep the value from a server of a stranger's.
	bound bool
	err   error
	// It serves requests that arrive before freshUntil, but never after usableUntil.
	freshUntil, usableUntil time.Time
}

// slot is empty while its read is in progress.
type slot = atomic.Pointer[result]

// cache holds recent results. The zero value is ready to use.
type cache struct {
	mu      sync.RWMutex
	teams   map[string]map[string]*slot // by team, then by name
	size    int
	sweptAt time.Time
}

// get returns nil if the Store must be read.
func (c *cache) get(team, name string, arrived time.Time) *result {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if s := c.teams[team][name]; s != nil {
		if r := s.Load(); r != nil && arrived.Before(r.freshUntil) && time.Now().Before(r.usableUntil) {
			return r
		}
	}
	return nil
}

// reserve returns the slot for a read that is about to start. A write during the
// read removes the slot, so the older value is never cached.
func (c *cache) reserve(team, name string) *slot {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(team, name)
	c.sweep()
	if c.size >= maxCached {
		c.evict()
	}
	if c.teams == nil {
		c.teams = map[string]map[string]*slot{}
	}
	if c.teams[team] == nil {
		c.teams[team] = map[string]*slot{}
	}
	s := new(slot)
	c.teams[team][name] = s
	c.size++
	return s
}

func (c *cache) forget(team, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(team, name)
}

func (c *cache) remove(team, name string) {
	names := c.teams[team]
	if names[name] == nil {
		return
	}
	c.size--
	if delete(names, name); len(names) == 0 {
		delete(c.teams, team)
	}
}

// sweep removes the expired results, at most once a second.
func (c *cache) sweep() {
	now := time.Now()
	if now.Sub(c.sweptAt) < freshFor {
		return
	}
	c.sweptAt = now
	for team, names := range c.teams {
		for name, s := range names {
			if r := s.Load(); r != nil && !now.Before(r.usableUntil) {
				c.remove(team, name)
			}
		}
	}
}

// evict removes a result of the team that has the most, so that a team that asks
// for many names displaces only its own.
func (c *cache) evict() {
	largest, most := "", 0
	for team, names := range c.teams {
		if len(names) > most {
			largest, most = team, len(names)
		}
	}
	for name := range c.teams[largest] {
		c.remove(largest, name)
		return
	}
}
