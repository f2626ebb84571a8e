package egress

import (
	"context"
	"fmt"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// Identity says which sandbox some traffic belongs to.
type Identity struct {
	SandboxID string
	// Owner is empty unless the host has called [Gateway.SetOwner].
	Owner string
}

// IdentityFrom returns the sandbox for which the gateway is calling the host's code,
// such as [Options.Dialer] or [Options.ResolvePlaceholder].
func IdentityFrom(ctx context.Context) (Identity, bool) {
	sb := flow.SandboxOf(ctx)
	if sb == nil {
		return Identity{}, false
	}
	return Identity{SandboxID: sb.ID, Owner: sb.Owner()}, true
}

// SetOwner records who owns an attached sandbox, for [IdentityFrom]. Call it before
// the first Apply.
func (g *Gateway) SetOwner(id, owner string) error {
	sb := g.node.Sandbox(id)
	if sb == nil {
		return fmt.Errorf("egress: set the owner of %q: not attached; call Attach first", id)
	}
	sb.SetOwner(owner)
	return nil
}
