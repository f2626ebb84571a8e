package e2bhttp

import (
	"context"
	"fmt"
	"slices"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
)

// networkView is what the explain, log, suggestion and preview routes know about
// one sandbox. Only the sandbox's owner gets one.
type networkView struct {
	sandbox.Sandbox // a NetworkHandler sets only ID and Network

	profile network.Profile
	logs    connlog.Reader   // nil if the platform keeps no log
	service *sandbox.Service // nil for a NetworkHandler
}

func (h *Handler) view(x *exchange) (networkView, error) {
	sb, err := h.sandboxes.Get(x.r.Context(), x.ref())
	return networkView{Sandbox: sb, profile: h.sandboxes.Profile(), logs: h.logs, service: h.sandboxes}, err
}

func hasCeiling(sb *sandbox.Sandbox) bool { return sb.Requested != nil && sb.Requested.Limited }

// decider returns the verdicts of the enforced network. Where it can, a verdict
// names the entry that the owner wrote, and not one that was derived from it.
func (v networkView) decider() (func(network.Destination) network.Decision, error) {
	enforced, err := v.profile.Compile(v.Network)
	if err != nil { // not wrapped: the request is not at fault
		return nil, fmt.Errorf("the stored network of %s does not fit the profile: %s", v.ID, err.Error())
	}
	requested := enforced
	if v.Requested != nil {
		if policy, err := v.profile.Compile(v.RequestedNetwork()); err == nil { // a preset may be gone
			requested = policy
		}
	}
	return func(d network.Destination) network.Decision {
		switch is, asked := enforced.Route(d).Decision, requested.Route(d).Decision; {
		case is.Allowed == asked.Allowed:
			return asked
		case asked.Allowed && hasCeiling(&v.Sandbox):
			return network.Decision{Reason: network.ReasonCeiling}
		default:
			return is
		}
	}, nil
}

// blameCeiling corrects the denials that the ceiling causes. An enforcer knows only
// the intersection, so it gives a reason that the owner's lists do not have.
func (v networkView) blameCeiling(log connlog.Log) connlog.Log {
	if !hasCeiling(&v.Sandbox) || len(log.Entries) == 0 {
		return log
	}
	decide, err := v.decider()
	if err != nil {
		return log
	}
	log.Entries = slices.Clone(log.Entries)
	for i, row := range log.Entries {
		byLists := row.Reason == network.ReasonDenyOut || row.Reason == network.ReasonInternetOff || row.Reason == network.ReasonDNSFilter
		if byLists && decide(row.Destination()).Reason == network.ReasonCeiling {
			log.Entries[i].Reason, log.Entries[i].Entry = network.ReasonCeiling, ""
		}
	}
	return log
}

func (v networkView) suggest(ctx context.Context, log connlog.Log) (connlog.Suggestion, error) {
	options := connlog.SuggestOptions{Profile: v.profile, Config: v.Network}
	if hasCeiling(&v.Sandbox) {
		ceiling, err := v.service.Ceiling(ctx, v.Sandbox)
		if err == nil {
			options.Permit, err = v.profile.Permits(ceiling)
		}
		if err != nil {
			return connlog.Suggestion{}, err
		}
	}
	return connlog.Suggest(log, options), nil
}
