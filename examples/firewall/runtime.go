package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/nftables"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	interfacePrefix = "e2bsbx"
	maxSandboxes    = 1 << 14 // the /30 subnets of 10.213.0.0/16
)

// namespaces is a sandbox.Runtime and sandbox.Pauser. A sandbox is a network
// namespace, and it is paused while its link is down.
type namespaces struct {
	firewall *nftables.Firewall
	profile  network.Profile

	mu    sync.Mutex // held while a link changes
	links sync.Map   // from sandbox ID to netns.Link
}

func namespaceOf(id string) netns.Namespace { return netns.Namespace("e2bnet-" + id) }

func (r *namespaces) link(id string) (netns.Link, bool) {
	value, _ := r.links.Load(id)
	link, ok := value.(netns.Link)
	return link, ok
}

func (r *namespaces) Start(ctx context.Context, sb sandbox.Sandbox, _ sandbox.Spec) (sandbox.Instance, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, started := r.link(sb.ID); !started {
		link, err := freeLink(namespaceOf(sb.ID))
		if err != nil {
			return sandbox.Instance{}, err
		}
		if _, err := netns.Add(string(link.Peer)); err != nil {
			return sandbox.Instance{}, err
		}
		if err := link.Create(); err != nil {
			return sandbox.Instance{}, err
		}
		r.links.Store(sb.ID, link)
	}
	return r.wake(ctx, sb)
}

func (r *namespaces) Resume(ctx context.Context, sb sandbox.Sandbox) (sandbox.Instance, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.wake(ctx, sb)
}

// wake puts the policy in force, and only then lets the sandbox send.
func (r *namespaces) wake(ctx context.Context, sb sandbox.Sandbox) (sandbox.Instance, error) {
	link, ok := r.link(sb.ID)
	if !ok {
		return sandbox.Instance{}, sandbox.ErrNotFound
	}
	policy, err := r.profile.Compile(sb.Network)
	if err != nil {
		return sandbox.Instance{}, err
	}
	err = r.firewall.Attach(ctx, nftables.Sandbox{
		ID: sb.ID, Interface: link.Name, Addrs: link.PeerAddrs(),
		Generation: sb.Generation, Policy: policy,
	})
	if err != nil {
		return sandbox.Instance{}, err
	}
	return sandbox.Instance{Domain: domain}, link.Up()
}

func (r *namespaces) ApplyNetwork(ctx context.Context, sb sandbox.Sandbox) error {
	policy, err := r.profile.Compile(sb.Network)
	if err != nil {
		return err
	}
	return r.firewall.Apply(ctx, sb.ID, sb.Generation, policy)
}

func (r *namespaces) Pause(_ context.Context, sb sandbox.Sandbox) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	link, ok := r.link(sb.ID)
	if !ok {
		return sandbox.ErrNotFound
	}
	return link.Down()
}

func (r *namespaces) Stop(ctx context.Context, sb sandbox.Sandbox) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if link, ok := r.link(sb.ID); ok {
		if err := r.firewall.Detach(ctx, sb.ID); err != nil {
			return err
		}
		if err := link.Delete(); err != nil {
			return err
		}
		r.links.Delete(sb.ID)
	}
	return namespaceOf(sb.ID).Delete()
}

func (r *namespaces) stopAll(ctx context.Context) (err error) {
	for id := range r.links.Range {
		err = errors.Join(err, r.Stop(ctx, sandbox.Sandbox{ID: id.(string)}))
	}
	return err
}

// freeLink returns the first slot with no interface. A process that was killed
// leaves its slots taken, and closed.
func freeLink(peer netns.Namespace) (netns.Link, error) {
	for slot := range maxSandboxes {
		link := netns.Link{Name: fmt.Sprint(interfacePrefix, slot), Peer: peer, Subnets: []netip.Prefix{
			netip.MustParsePrefix(fmt.Sprintf("10.213.%d.%d/30", slot/64, slot%64*4)),
			netip.MustParsePrefix(fmt.Sprintf("fde2:b000:0:%x::/64", slot)),
		}}
		if !link.Exists() {
			return link, nil
		}
	}
	return netns.Link{}, fmt.Errorf("all %d network slots are taken", maxSandboxes)
}
