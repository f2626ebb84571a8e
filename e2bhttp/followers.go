package e2bhttp

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"sync"
)

// FollowLimits bounds the clients that follow connection logs through one handler.
// One more gets 429. In each field, zero means the default and -1 means no limit.
type FollowLimits struct {
	// PerOwner defaults to 16. Where keys own sandboxes, the keys of one team
	// together get four times as many.
	PerOwner int
	// Total defaults to 512.
	Total int
}

const (
	defaultFollowersPerOwner = 16
	defaultFollowers         = 512
	ownersPerTeam            = 4
)

// followers counts the open streams of one handler. The zero value has none.
type followers struct {
	mu        sync.Mutex
	open      map[followerGroup]int
	shutdowns map[*http.Server]chan struct{}
}

// followerGroup is an owner, a team or the whole server.
type followerGroup struct{ kind, name string }

func limitOr(limit, fallback int) int {
	if limit < 0 {
		return math.MaxInt32 / ownersPerTeam
	}
	return cmp.Or(limit, fallback)
}

func (f *followers) join(x *exchange, limits FollowLimits) (leave func(), err error) {
	perOwner := limitOr(limits.PerOwner, defaultFollowersPerOwner)
	groups := []followerGroup{{"owner", x.caller.Owner}, {"team", x.tenant()}, {"server", ""}}
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, limit := range []int{perOwner, ownersPerTeam * perOwner, limitOr(limits.Total, defaultFollowers)} {
		if f.open[groups[i]] >= limit {
			x.w.Header().Set("Retry-After", "1")
			return nil, &Error{
				Status: http.StatusTooManyRequests, Code: "too_many_followers",
				Message: fmt.Sprintf("this %s already follows %d logs; close a stream, or read the log without follow", groups[i].kind, limit),
			}
		}
	}
	if f.open == nil {
		f.open = map[followerGroup]int{}
	}
	for _, group := range groups {
		f.open[group]++
	}
	return func() { f.leave(groups) }, nil
}

func (f *followers) leave(groups []followerGroup) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, group := range groups {
		if f.open[group]--; f.open[group] == 0 {
			delete(f.open, group)
		}
	}
}

// shutdownOf returns a channel that is closed when r's server shuts down.
// http.Server.Shutdown waits for every request, and does not cancel any.
func (f *followers) shutdownOf(r *http.Request) <-chan struct{} {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	f.mu.Lock()
	defer f.mu.Unlock()
	if server != nil && f.shutdowns[server] == nil {
		if f.shutdowns == nil {
			f.shutdowns = map[*http.Server]chan struct{}{}
		}
		shutdown := make(chan struct{})
		server.RegisterOnShutdown(sync.OnceFunc(func() { close(shutdown) }))
		f.shutdowns[server] = shutdown
	}
	return f.shutdowns[server]
}
