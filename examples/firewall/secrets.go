package main

import (
	"context"
	"errors"
	"sync"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// resolvePlaceholder gives the gateway the secrets of a sandbox's team.
func (n *platform) resolvePlaceholder(ctx context.Context, sandboxID string, p network.Placeholder) (network.Secret, error) {
	return n.server.Secrets.Resolve(ctx, n.teams.of(sandboxID), network.RequestHost(ctx), p)
}

// teamRuntime remembers each sandbox's team, so that a request reads no store to
// find it. Here keys own sandboxes, but secrets belong to the key's team.
type teamRuntime struct {
	sandbox.Runtime
	keys      apikey.Store
	bySandbox sync.Map
}

func (r *teamRuntime) Start(ctx context.Context, sb sandbox.Sandbox, spec sandbox.Spec) (sandbox.Instance, error) {
	team := apikey.AdminTeam // the admin key is not stored
	if sb.Owner != apikey.AdminID {
		key, err := r.keys.Get(ctx, sb.Owner)
		if errors.Is(err, apikey.ErrNotFound) {
			return sandbox.Instance{}, apikey.ErrRevoked
		} else if err != nil {
			return sandbox.Instance{}, err
		}
		team = key.Team
	}
	r.bySandbox.Store(sb.ID, team)
	return r.Runtime.Start(ctx, sb, spec)
}

func (r *teamRuntime) Stop(ctx context.Context, sb sandbox.Sandbox) error {
	r.bySandbox.Delete(sb.ID)
	return r.Runtime.Stop(ctx, sb)
}

// of returns "" for an unknown sandbox, and no secret belongs to that team.
func (r *teamRuntime) of(sandboxID string) string {
	value, _ := r.bySandbox.Load(sandboxID)
	team, _ := value.(string)
	return team
}
