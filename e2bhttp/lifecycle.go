package e2bhttp

import (
	"fmt"
	"net/http"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func (h *Handler) get(x *exchange) error {
	sb, err := h.sandboxes.Get(x.r.Context(), x.ref())
	if err != nil {
		return err
	}
	x.w.Header().Set("Etag", ETag(sb.Generation))
	return reply(x, http.StatusOK, newDetail(&sb))
}

func (h *Handler) kill(x *exchange) error { return x.done(h.sandboxes.Kill(x.r.Context(), x.ref())) }

type timeoutRequest struct {
	Timeout *int32 `json:"timeout" validate:"required,min=0" want:"give whole seconds from now, from 0 to 2147483647"`
}

func (h *Handler) setTimeout(x *exchange) error {
	request, err := decode[timeoutRequest](h, x.body, refuseNetwork)
	if err != nil {
		return err
	}
	return x.done(h.sandboxes.SetTimeout(x.r.Context(), x.ref(), secondsOr(request.Timeout, 0)))
}

type pauseRequest struct {
	Memory *bool `json:"memory" want:"write true or false"`
}

func (h *Handler) pause(x *exchange) error {
	request, err := decode[pauseRequest](h, x.body, refuseNetwork)
	if err != nil {
		return err
	}
	err = h.sandboxes.Pause(x.r.Context(), x.ref(), sandbox.PauseOptions{DiskOnly: isFalse(request.Memory)})
	if err != nil && AsError(err).Is(sandbox.ErrConflict) {
		// The SDKs would take a 409 for "paused already".
		x.w.Header().Set("Retry-After", "1")
		busy := &Error{Status: http.StatusServiceUnavailable, Code: "busy", Message: "others are changing the sandbox; try again shortly"}
		return fmt.Errorf("%w: %w", busy, err)
	}
	return x.done(err)
}

type connectRequest struct {
	Timeout *int32 `json:"timeout" validate:"omitnil,min=0" want:"give whole seconds from now, from 0 to 2147483647"`
	Memory  *bool  `json:"memory" want:"write true or false"`

	AutoPause bool `json:"autoPause" validate:"isdefault" want:"set it on create"`
}

func (h *Handler) connectV1(x *exchange) error {
	request, err := decode[connectRequest](h, x.body, refuseNetwork)
	if err != nil {
		return err
	}
	if request.Timeout == nil {
		return invalidf("timeout", network.CodeRequired, "is missing; give whole seconds from now")
	}
	return h.connect(x, sandbox.ResumeOptions{Timeout: secondsOr(request.Timeout, 0), DiskOnly: isFalse(request.Memory)})
}

func (h *Handler) connectV2(x *exchange) error {
	request, err := decode[connectRequest](h, x.body, refuseNetwork)
	if err != nil {
		return err
	}
	return h.connect(x, sandbox.ResumeOptions{Timeout: secondsOr(request.Timeout, defaultTimeoutV2), DiskOnly: isFalse(request.Memory)})
}

func (h *Handler) resume(x *exchange) error {
	request, err := decode[connectRequest](h, x.body, refuseNetwork)
	if err != nil {
		return err
	}
	return h.connect(x, sandbox.ResumeOptions{
		Timeout: secondsOr(request.Timeout, defaultTimeoutV1), DiskOnly: isFalse(request.Memory), OnlyIfPaused: true,
	})
}

func (h *Handler) connect(x *exchange, o sandbox.ResumeOptions) error {
	sb, woke, err := h.sandboxes.Resume(x.r.Context(), x.ref(), o)
	if err != nil {
		return err
	}
	if woke {
		return reply(x, http.StatusCreated, h.newConnection(sb))
	}
	return reply(x, http.StatusOK, h.newConnection(sb))
}
