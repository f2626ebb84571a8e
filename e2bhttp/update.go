package e2bhttp

import (
	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// updateParser is Profile.ParseUpdate, ParsePatch or ParsePreview.
type updateParser func(network.Profile, []byte) (network.Update, error)

func updateWith(parse updateParser) func(*Handler, *exchange) error {
	return func(h *Handler, x *exchange) error {
		var warnings []network.Problem
		err := h.update(x, parse, sandbox.UpdateOptions{OnAdmit: func(a network.Admission) { warnings = a.Warnings }})
		return x.updated(warnings, err)
	}
}

func (h *Handler) preview(x *exchange) error {
	var admission network.Admission
	err := h.update(x, network.Profile.ParsePreview, sandbox.UpdateOptions{DryRun: true, OnAdmit: func(a network.Admission) { admission = a }})
	if err != nil {
		return err
	}
	v, err := h.view(x)
	if err != nil {
		return err
	}
	return v.servePreview(x, admission)
}

// update is the one path of PUT, PATCH and preview.
func (h *Handler) update(x *exchange, parse updateParser, o sandbox.UpdateOptions) error {
	u, err := parse(h.sandboxes.Profile(), x.body)
	if err != nil {
		return err
	}
	if u.Rules = x.caller.marked(u.Rules); u.Patch != nil {
		u.Patch.Add.Rules = x.caller.marked(u.Patch.Add.Rules)
	}
	o.Precondition = func(sb sandbox.Sandbox) error { return CheckIfMatch(x.r, sb.Generation) }
	_, err = h.sandboxes.UpdateNetwork(x.r.Context(), x.ref(), u, o)
	return err
}

// updated responds with 204 and the warnings if err is nil.
func (x *exchange) updated(warnings []network.Problem, err error) error {
	if err == nil && len(warnings) > 0 {
		for _, warning := range warnings {
			x.w.Header().Add(wire.WarningHeader, wire.FormatWarning(warning))
		}
		exposeHeaders(x.w.Header(), wire.WarningHeader)
	}
	return x.done(err)
}
