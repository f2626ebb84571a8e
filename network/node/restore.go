package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// restore installs the table, with the sandboxes of StateDir.
func (n *Node) restore(ctx context.Context, prefix string) error {
	ids, err := n.state.ids(sandboxFolder)
	if err != nil {
		return err
	}
	var running []nftables.Sandbox
	for _, id := range ids {
		r := n.loadRecord(id)
		if r.attached && !strings.HasPrefix(r.Interface, prefix) {
			return fmt.Errorf("Options.Firewall.InterfacePrefix is %q, which would open sandbox %s on %s; keep the old prefix until it is detached, or set AttachedOnly",
				prefix, quote.Short(id), r.Interface)
		}
		if n.store(r); r.attached {
			running = append(running, r.forFirewall())
		}
		if r.problem != nil {
			n.logger.Error("node: cannot restore a sandbox", "sandbox", id, "err", r.problem)
		}
	}
	lookups, err := n.restoreLogs()
	if err != nil {
		return err
	}
	// Install goes on after a sandbox fails. If the table itself is in place, so do we.
	failure := n.firewall.Install(ctx, running...)
	inForce, err := n.firewall.Generations(context.WithoutCancel(ctx))
	if err != nil {
		return cmp.Or(failure, err)
	}
	for _, sb := range running {
		if generation, ok := inForce[sb.ID]; !ok || generation != sb.Generation {
			r := n.record(sb.ID)
			r.failure = n.firewall.Attach(ctx, sb) // for an error about this sandbox alone
			n.store(r)
		}
		_ = n.gateway.RestoreLookups(sb.ID, lookups[sb.ID]) // without them, the guest looks the names up again
	}
	return n.state.remove(cleanFile)
}

func (n *Node) loadRecord(id string) record {
	sb, err := load[Sandbox](n.state, fileOf(sandboxFolder, id))
	if err == nil && sb.ID != id {
		err = errors.New("its file holds another sandbox")
	}
	if err != nil {
		return record{Sandbox: Sandbox{ID: id}, problem: fmt.Errorf("it is closed until it is attached again: %w", err)}
	}
	r := record{Sandbox: sb, attached: true}
	if r.policy, err = n.compile(sb); err != nil {
		r.problem = fmt.Errorf("it is closed, because this node cannot enforce its network: %w", err)
	}
	return r
}
