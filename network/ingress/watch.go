package ingress

import (
	"context"
	"errors"
	"sync"
	"time"
)

// A killed sandbox closes none of its connections: its interface just disappears.
// So the handler asks again whether the sandbox of a long request exists.
const (
	// findEvery is how often it calls Find for one sandbox, however many requests are open.
	findEvery = 2 * time.Second
	// checkEvery is how often each request looks at the latest result.
	checkEvery = 500 * time.Millisecond
)

// watchList holds the sandboxes that have long requests. The zero value is empty.
type watchList struct {
	mu   sync.Mutex
	byID map[string]*watch
}

// watch is the latest result of Find for one sandbox.
type watch struct {
	requests int
	askedAt  time.Time
	foundAt  time.Time // when the call that gave the result began
	gone     bool
	sandbox  Sandbox
}

// replaces reports whether sb is a later sandbox with the ID of old, or is old in another place.
func (sb Sandbox) replaces(old Sandbox) bool {
	return sb.Ingress.TokenSalt != old.Ingress.TokenSalt || sb.Addr.IsValid() && old.Addr.IsValid() && sb.Addr != old.Addr
}

// whileItExists returns a context that ends with the cause ErrNotFound once the
// sandbox is gone. A short request starts no goroutine.
func (h *handler) whileItExists(ctx context.Context, id string, sb Sandbox) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	timer := time.AfterFunc(checkEvery, func() {
		defer close(done)
		h.awaitEnd(ctx, id, sb)
		cancel(ErrNotFound)
	})
	return ctx, func() {
		if cancel(nil); !timer.Stop() {
			<-done
		}
	}
}

// awaitEnd returns when ctx ends, or when sb is gone.
func (h *handler) awaitEnd(ctx context.Context, id string, sb Sandbox) {
	began := time.Now()
	w := h.watched.join(id)
	defer h.watched.leave(id, w)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkEvery):
		}
		// An older result may be from before the sandbox was resumed.
		if latest := h.latest(ctx, id, w); latest.foundAt.After(began) && (latest.gone || latest.sandbox.replaces(sb)) {
			return
		}
	}
}

// latest calls Find if no other request has done so recently. A failure of Find
// ends no request, because the sandbox may still be running.
func (h *handler) latest(ctx context.Context, id string, w *watch) watch {
	h.watched.mu.Lock()
	defer h.watched.mu.Unlock()
	if now := time.Now(); now.Sub(w.askedAt) >= findEvery {
		w.askedAt = now
		h.watched.mu.Unlock()
		sb, err := h.findAgain(ctx, id)
		h.watched.mu.Lock()
		if gone := errors.Is(err, ErrNotFound); (gone || err == nil) && now.After(w.foundAt) {
			w.foundAt, w.gone, w.sandbox = now, gone, sb
		}
	}
	return *w
}

// findAgain survives a panic, as net/http does for the first call.
func (h *handler) findAgain(ctx context.Context, id string) (sb Sandbox, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = errors.New("Options.Find panicked")
			h.Logger.ErrorContext(ctx, "ingress: find sandbox", "sandbox", id, "panic", cause)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, findEvery)
	defer cancel()
	return h.Find(ctx, id)
}

func (l *watchList) join(id string) *watch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byID == nil {
		l.byID = map[string]*watch{}
	}
	if l.byID[id] == nil {
		l.byID[id] = &watch{}
	}
	l.byID[id].requests++
	return l.byID[id]
}

func (l *watchList) leave(id string, w *watch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.requests--; w.requests == 0 {
		delete(l.byID, id)
	}
}
