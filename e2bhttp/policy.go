package e2bhttp

import (
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func (h *Handler) updateNetwork(x *exchange) error {
	profile := h.sandboxes.Profile()
	u, err := profile.ParseUpdate(x.body)
	if err != nil {
		return err
	}
	u.Rules = x.caller.marked(u.Rules)
	var before network.Config
	updated, err := h.sandboxes.UpdateNetwork(x.r.Context(), x.ref(), u, sandbox.UpdateOptions{
		Precondition: func(sb sandbox.Sandbox) error {
			before = sb.RequestedNetwork()
			return CheckIfMatch(x.r, sb.Generation)
		},
	})
	if err == nil {
		setWarnings(x.w.Header(), firstWarnings(append(ceilingWarnings(&updated), updateWarnings(profile, before, u)...)))
	}
	return x.done(err)
}
