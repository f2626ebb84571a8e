package node

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// ErrNotAttached is for an update to a sandbox that is not attached.
var ErrNotAttached = nftables.ErrNotAttached

// Sandbox says where a sandbox is, and what it may reach. Its JSON holds the
// network's credentials as plain text.
type Sandbox struct {
	ID string `json:"id"`
	// Owner is optional. The gateway's hooks get it from [egress.IdentityFrom].
	Owner string `json:"owner,omitzero"`
	// Interface is the host's end of a routed link, such as a TAP or a veth. It
	// need not exist yet, and must not be a port of a bridge.
	Interface string `json:"interface"`
	// Addrs are the addresses that the sandbox sends from.
	Addrs []netip.Addr `json:"addrs"`
	// Generation orders the sandbox's networks, from 1: an older one is ignored.
	// A new sandbox at 0 is closed, whatever Network says. To use an ID again from
	// generation 1, detach it first.
	Generation int64 `json:"generation"`
	// Network is enforced but for its Ingress, which is for package ingress.
	Network network.Config `json:"network"`
}

// UnmarshalJSON refuses an unknown field, since a network that lost one could be open.
// So give a Sandbox a named field in a struct of your own, and do not embed it.
func (sb *Sandbox) UnmarshalJSON(data []byte) error {
	type fields Sandbox
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode((*fields)(sb)); err != nil {
		return fmt.Errorf(`node: read a Sandbox: %w; its lists go in "network": {"egress": {...}}`, err)
	}
	return nil
}

// LogValue keeps the network's credentials out of logs.
func (sb Sandbox) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("id", sb.ID), slog.String("owner", sb.Owner), slog.String("interface", sb.Interface),
		slog.Any("addrs", sb.Addrs), slog.Int64("generation", sb.Generation), slog.Any("network", sb.Network))
}

// clone returns a copy that shares no memory, with its addresses in one spelling and order.
func (sb Sandbox) clone() Sandbox {
	addrs := make([]netip.Addr, len(sb.Addrs))
	for i, addr := range sb.Addrs {
		addrs[i] = addr.Unmap().WithZone("")
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	sb.Addrs, sb.Network = slices.Compact(addrs), sb.Network.Clone()
	return sb
}

// A record is what the Node knows of a sandbox. One that is not attached, because
// its file is damaged or Sync could not attach it, has only an ID and a problem.
type record struct {
	Sandbox
	attached bool
	policy   *network.Policy // nil, which denies all, at generation 0 or if Network does not compile
	failure  error           // why Sandbox is not both in force and saved; the Node tries again
	problem  error           // why the Sandbox that the host wants was refused

	savedHistory string // the checksum of its file
}

func (r record) isAt(sb Sandbox) bool {
	return r.Interface == sb.Interface && slices.Equal(r.Addrs, sb.Addrs)
}

func (r record) isSettledAt(sb Sandbox) bool {
	return r.attached && r.failure == nil && r.problem == nil && reflect.DeepEqual(r.Sandbox, sb)
}

func (r record) forFirewall() nftables.Sandbox {
	sb := nftables.Sandbox{ID: r.ID, Interface: r.Interface, Addrs: r.Addrs}
	if r.policy != nil {
		sb.Generation, sb.Policy = r.Generation, r.policy
	}
	return sb
}

// Attach confines a sandbox, and returns once its network is in force. Start the
// guest only after that. Attaching it again in the same place updates its owner and
// its network. If a new sandbox cannot be attached, nothing is left of it.
func (n *Node) Attach(ctx context.Context, sb Sandbox) error {
	return n.call(ctx, "attach", sb.ID, func(r record) error { return n.put(ctx, r, sb.clone()) })
}

// Apply returns once c, or a later generation, is in force. It ends the open flows
// that c denies. If c is invalid, it changes nothing and returns a
// [*network.ValidationError]. After a failure of the machine, or if ctx ends
// part-way, the Node keeps trying.
func (n *Node) Apply(ctx context.Context, id string, generation int64, c network.Config) error {
	return n.call(ctx, "apply to", id, func(r record) error {
		switch {
		case !r.attached:
			return ErrNotAttached
		case generation < 1:
			return fmt.Errorf("the generation is %d; count a sandbox's networks from 1", generation)
		}
		sb := r.Sandbox
		sb.Generation, sb.Network = generation, c.Clone()
		return n.put(ctx, r, sb)
	})
}

// Detach closes a sandbox's interface, ends its flows, and deletes its log and its
// state. It does nothing for one that is not attached. After an error, try again.
// Leave a paused sandbox attached, so that it keeps its log.
func (n *Node) Detach(ctx context.Context, id string) error {
	return n.call(ctx, "detach", id, func(r record) error { return n.remove(ctx, r) })
}

func (n *Node) call(ctx context.Context, verb, id string, work func(record) error) error {
	if err := n.use(func() error { return n.withSandbox(ctx, id, work) }); err != nil {
		return fmt.Errorf("node: %s %s: %w", verb, quote.Short(id), err)
	}
	return nil
}

// withSandbox runs work alone among the changes to a sandbox.
func (n *Node) withSandbox(ctx context.Context, id string, work func(record) error) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return n.perSandbox.Do(ctx, id, func() error { return work(n.record(id)) })
}

// put makes sb the state of the sandbox whose record is r, unless r is later.
func (n *Node) put(ctx context.Context, r record, sb Sandbox) error {
	switch {
	case sb.Generation < 0:
		return fmt.Errorf("Sandbox.Generation is %d; count from 1, or give 0 to leave the sandbox closed", sb.Generation)
	case r.attached && !r.isAt(sb):
		return fmt.Errorf("it is attached to %s with %v; detach it first", r.Interface, r.Addrs)
	case sb.Generation < r.Generation && sb.Owner != r.Owner:
		// Not a late update, to be ignored: the ID may have passed to a new sandbox.
		return fmt.Errorf("it is attached at generation %d, for another owner; detach it first", r.Generation)
	case sb.Generation < r.Generation && r.policy == nil:
		return r.problem // why the later one is not in force
	case sb.Generation < r.Generation && r.failure != nil:
		return n.enforce(ctx, r)
	case sb.Generation < r.Generation || r.isSettledAt(sb):
		return nil
	}
	policy, err := n.compile(sb)
	if err != nil {
		return err
	}
	next := record{Sandbox: sb, attached: true, policy: policy}
	if r.attached {
		return n.enforce(ctx, next)
	}
	return n.add(ctx, r, next)
}

func (n *Node) compile(sb Sandbox) (*network.Policy, error) {
	if sb.Generation == 0 {
		return nil, nil
	}
	sb.Network.Ingress = network.Ingress{}
	return n.profile.Compile(sb.Network)
}

// add saves a new sandbox only after the firewall has accepted its place. A crash
// in between leaves it closed.
func (n *Node) add(ctx context.Context, before, r record) error {
	if !isStorable(r.ID) {
		return fmt.Errorf("Sandbox.ID is too long or not UTF-8; give at most %d letters and digits", longestID)
	}
	n.store(r)
	err := n.firewall.Attach(ctx, r.forFirewall())
	if err == nil {
		err = n.state.saveSandbox(r.Sandbox)
	}
	if err != nil {
		if stuck := n.remove(ctx, r); stuck != nil {
			return errors.Join(err, stuck)
		}
		if before.problem != nil {
			n.store(before)
		}
	}
	return err
}

// enforce saves an update first, so that a restart never brings back a network
// that a later one had replaced. A full disk does not stop a lock-down.
func (n *Node) enforce(ctx context.Context, r record) error {
	n.store(r)
	r.failure = errors.Join(n.state.saveSandbox(r.Sandbox), n.firewall.Attach(ctx, r.forFirewall()))
	n.store(r)
	return r.failure
}

// remove frees a sandbox's place only once no restart can restore it there.
func (n *Node) remove(ctx context.Context, r record) error {
	if !r.attached && r.problem == nil {
		return nil
	}
	err := n.state.removeSandbox(r.ID)
	if err == nil {
		err = n.release(context.WithoutCancel(ctx), r.ID)
	}
	if err != nil {
		r.policy, r.failure, r.problem = nil, nil, fmt.Errorf("it is not fully detached: %w", err)
		n.store(r)
		_ = n.firewall.Apply(context.WithoutCancel(ctx), r.ID, r.Generation, nil) // it may be detached there
	}
	return err
}

func (n *Node) release(ctx context.Context, id string) error {
	if err := n.firewall.Detach(ctx, id); err != nil {
		return err
	}
	n.logs.Remove(id)
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.records, id)
	return nil
}

// Lookup returns an attached sandbox, with the last valid network that it was given.
func (n *Node) Lookup(id string) (sb Sandbox, ok bool) {
	if r := n.record(id); r.attached {
		return r.clone(), true
	}
	return Sandbox{}, false
}

// Sandboxes returns all that are attached, in the order of their IDs.
func (n *Node) Sandboxes() []Sandbox {
	n.mu.Lock()
	defer n.mu.Unlock()
	var all []Sandbox
	for _, r := range n.records {
		if r.attached {
			all = append(all, r.clone())
		}
	}
	slices.SortFunc(all, func(a, b Sandbox) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// record returns one with only an ID for an unknown sandbox.
func (n *Node) record(id string) record {
	n.mu.Lock()
	defer n.mu.Unlock()
	r := n.records[id]
	r.ID = id
	return r
}

func (n *Node) store(r record) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.records[r.ID] = r
}

func (n *Node) ids(wanted func(record) bool) (ids []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, r := range n.records {
		if wanted(r) {
			ids = append(ids, id)
		}
	}
	return ids
}
