package e2bhttp

import (
	"fmt"
	"net/http"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func (h *Handler) get(x *exchange) error {
	sb, err := h.sandboxes.Get(x.r.Context(), x.ref())
	if err != nil {
		return err
	}
	x.w.Header().Set("Etag", ETag(sb.Generation))
	return reply(x, http.StatusOK, h.newDetail(x, &sb))
}

func (h *Handler) kill(x *exchange) error { return x.done(h.sandboxes.Kill(x.r.Context(), x.ref())) }

func (h *Handler) setTimeout(x *exchange) error {
	request, err := decode[wire.TimeoutRequest](x.body, rejectNetwork)
	if err != nil {
		return err
	}
	return x.done(h.sandboxes.SetTimeout(x.r.Context(), x.ref(), secondsOr(request.Timeout, 0)))
}

// minRefresh is E2B's default and minimum. A shorter duration is raised to it.
const minRefresh = 15 * time.Second

func (h *Handler) refresh(x *exchange) error {
	request, err := decode[wire.RefreshRequest](x.body, rejectNetwork)
	if err != nil {
		return err
	}
	return x.done(h.sandboxes.ExtendTimeout(x.r.Context(), x.ref(), max(secondsOr(request.Duration, 0), minRefresh)))
}

func (h *Handler) pause(x *exchange) error {
	request, err := decode[wire.PauseRequest](x.body, rejectNetwork)
	if err != nil {
		return err
	}
	err = h.sandboxes.Pause(x.r.Context(), x.ref(), sandbox.PauseOptions{DiskOnly: isFalse(request.Memory)})
	if err != nil && AsError(err).Is(sandbox.ErrConflict) {
		// The SDKs would read a 409 as "already paused".
		x.w.Header().Set("Retry-After", "1")
		busy := &Error{Status: http.StatusServiceUnavailable, Code: "busy", Message: "another request is changing the sandbox; try again shortly"}
		return fmt.Errorf("%w: %w", busy, err)
	}
	return x.done(err)
}

// connectWith serves one of the routes that resume. Where o has no timeout, the request must.
func connectWith(o sandbox.ResumeOptions) func(*Handler, *exchange) error {
	return func(h *Handler, x *exchange) error { return h.connect(x, o) }
}

func (h *Handler) connect(x *exchange, o sandbox.ResumeOptions) error {
	request, err := decode[wire.ConnectRequest](x.body, rejectNetwork)
	if err != nil {
		return err
	}
	if request.Timeout == nil && o.Timeout == 0 {
		return invalidf("timeout", network.CodeRequired, "is missing; give whole seconds from now")
	}
	o.Timeout, o.DiskOnly = secondsOr(request.Timeout, o.Timeout), isFalse(request.Memory)
	sb, resumed, err := h.sandboxes.Resume(x.r.Context(), x.ref(), o)
	if err != nil {
		return err
	}
	if resumed {
		return reply(x, http.StatusCreated, h.newConnection(x, &sb))
	}
	return reply(x, http.StatusOK, h.newConnection(x, &sb))
}
