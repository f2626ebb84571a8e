package e2bhttp

import (
	"context"
	"fmt"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
)

func (h *Handler) updateNetwork(x *exchange) error {
	profile := h.sandboxes.Profile()
	u, err := profile.ParseUpdate(x.body)
	if err != nil {
		return err
	}
	var before network.Config
	_, err = h.sandboxes.UpdateNetwork(x.r.Context(), x.ref(), u, sandbox.UpdateOptions{
		Precondition: func(sb sandbox.Sandbox) error {
			before = sb.Network
			return CheckIfMatch(x.r, sb.Generation)
		},
	})
	if err == nil {
		setWarnings(x.w.Header(), updateWarnings(profile, before, u))
	}
	return x.done(err)
}

// networkView is what the explain, log, suggestion and preview routes know about
// one sandbox. Only the sandbox's owner gets one.
type networkView struct {
	id      string
	profile network.Profile
	config  network.Config // as its owner wrote it
	logs    connlog.Reader // nil if the platform keeps no log
}

func (h *Handler) view(ctx context.Context, ref sandbox.Ref) (networkView, error) {
	sb, err := h.sandboxes.Get(ctx, ref)
	return networkView{id: sb.ID, profile: h.sandboxes.Profile(), config: sb.Network, logs: h.logs}, err
}

// withView makes a route of a function that needs only the sandbox's view.
func withView(serve func(networkView, *exchange) error) func(*Handler, *exchange) error {
	return func(h *Handler, x *exchange) error {
		v, err := h.view(x.r.Context(), x.ref())
		if err != nil {
			return err
		}
		return serve(v, x)
	}
}

// decide returns the verdict of the sandbox's present network.
func (v networkView) decide(d network.Destination) (network.Decision, error) {
	policy, err := v.profile.Compile(v.config)
	if err != nil { // not wrapped: the request is not at fault
		return network.Decision{}, fmt.Errorf("the stored network of %s does not fit the profile: %s", v.id, err.Error())
	}
	return policy.Route(d).Decision, nil
}

func (v networkView) suggest(log connlog.Log) connlog.Suggestion {
	return connlog.Suggest(log, connlog.SuggestOptions{Profile: v.profile, Config: v.config})
}

// tryUpdate returns the policy that u would put in force and its warnings, or
// else the error that the update would get.
func (v networkView) tryUpdate(u network.Update) (*network.Policy, []network.Problem, error) {
	if _, err := v.config.Replace(u); err != nil {
		return nil, nil, err
	}
	policy, err := v.profile.Compile(egressOf(u))
	return policy, updateWarnings(v.profile, v.config, u), err
}

func egressOf(u network.Update) network.Config {
	return network.Config{AllowInternetAccess: u.AllowInternetAccess, Egress: u.Egress}
}
