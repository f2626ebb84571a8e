package egress

import (
	"context"
	"fmt"
)

// Identity says which sandbox some traffic belongs to.
type Identity struct {
	SandboxID string
	// Owner is empty unless the host has called [Gateway.SetOwner].
	Owner string
}

type identityKey struct{}

// IdentityFrom returns the sandbox for which the gateway is calling the host's code,
// such as [Options.Dialer] or [Options.ResolvePlaceholder].
func IdentityFrom(ctx context.Context) (Identity, bool) {
	sb, ok := ctx.Value(identityKey{}).(*sandbox)
	if !ok {
		return Identity{}, false
	}
	owner, _ := sb.owner.Load().(string)
	return Identity{SandboxID: sb.id, Owner: owner}, true
}

// SetOwner records who owns an attached sandbox, for [IdentityFrom]. Call it before
// the first Apply.
func (g *Gateway) SetOwner(id, owner string) error {
	sb := g.sandboxByID(id)
	if sb == nil {
		return fmt.Errorf("egress: set the owner of %q: not attached; call Attach first", id)
	}
	sb.owner.Store(owner)
	return nil
}
