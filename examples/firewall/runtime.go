package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"sync"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/node"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	interfacePrefix = "e2bsbx"
	maxSandboxes    = 1 << 14 // the /30 subnets of 10.213.0.0/16
)

// namespaces is a sandbox.Runtime and sandbox.Pauser. A sandbox is a network
// namespace, and it is paused while its link is down.
type namespaces struct {
	node *node.Node

	links sync.Map // from sandbox ID to netns.Link
	slots sync.Map // the names of the interfaces that this process has reserved
	locks [8]sync.Mutex
}

// lock serializes the changes to one sandbox. Sandboxes share a few locks, which
// also limits how many copies of ip run at once.
func (r *namespaces) lock(id string) (unlock func()) {
	mu := &r.locks[int(crc32.ChecksumIEEE([]byte(id))%uint32(len(r.locks)))]
	mu.Lock()
	return mu.Unlock
}

func namespaceOf(id string) netns.Namespace { return netns.Namespace("e2bnet-" + id) }

func (r *namespaces) link(id string) (netns.Link, bool) {
	value, _ := r.links.Load(id)
	link, ok := value.(netns.Link)
	return link, ok
}

func (r *namespaces) Start(ctx context.Context, sb sandbox.Sandbox, _ sandbox.Spec) (sandbox.Instance, error) {
	defer r.lock(sb.ID)()
	if _, started := r.link(sb.ID); !started {
		link, err := r.reserveLink(namespaceOf(sb.ID))
		if err != nil {
			return sandbox.Instance{}, err
		}
		if _, err = netns.Add(string(link.Peer)); err == nil {
			err = link.Create()
		}
		if err != nil {
			r.slots.Delete(link.Name)
			return sandbox.Instance{}, err
		}
		r.links.Store(sb.ID, link)
	}
	return r.activate(ctx, sb)
}

func (r *namespaces) Resume(ctx context.Context, sb sandbox.Sandbox) (sandbox.Instance, error) {
	defer r.lock(sb.ID)()
	return r.activate(ctx, sb)
}

// activate applies the policy, and only then lets the sandbox send.
func (r *namespaces) activate(ctx context.Context, sb sandbox.Sandbox) (sandbox.Instance, error) {
	link, ok := r.link(sb.ID)
	if !ok {
		return sandbox.Instance{}, sandbox.ErrGone
	}
	err := r.node.Attach(ctx, node.Sandbox{
		ID: sb.ID, Owner: sb.Owner, Interface: link.Name, Addrs: link.PeerAddrs(),
		Generation: sb.Generation, Network: sb.Network,
	})
	if err != nil {
		return sandbox.Instance{}, err
	}
	instance := sandbox.Instance{Domain: domain, EnvdToken: sb.Instance.EnvdToken}
	if sb.Network.Ingress.Private() && instance.EnvdToken.IsZero() {
		instance.EnvdToken = network.NewSecret(rand.Text()) // the only token that the SDKs send to the agent's port
	}
	return instance, link.Up()
}

func (r *namespaces) ApplyNetwork(ctx context.Context, sb sandbox.Sandbox) error {
	return r.node.Apply(ctx, sb.ID, sb.Generation, sb.Network)
}

func (r *namespaces) Pause(_ context.Context, sb sandbox.Sandbox) error {
	defer r.lock(sb.ID)()
	link, ok := r.link(sb.ID)
	if !ok {
		return sandbox.ErrGone
	}
	return link.Down()
}

func (r *namespaces) Stop(ctx context.Context, sb sandbox.Sandbox) error {
	defer r.lock(sb.ID)()
	if link, ok := r.link(sb.ID); ok {
		if err := r.node.Detach(ctx, sb.ID); err != nil {
			return err
		}
		if err := link.Delete(); err != nil {
			return err
		}
		r.links.Delete(sb.ID)
		r.slots.Delete(link.Name)
	}
	return namespaceOf(sb.ID).Delete()
}

func (r *namespaces) stopAll(ctx context.Context) (err error) {
	var mu sync.Mutex
	var stops sync.WaitGroup
	for id := range r.links.Range {
		stops.Go(func() {
			failure := r.Stop(ctx, sandbox.Sandbox{ID: id.(string)})
			mu.Lock()
			defer mu.Unlock()
			err = errors.Join(err, failure)
		})
	}
	stops.Wait()
	return err
}

// reserveLink takes the first slot with no interface. A process that was killed
// leaves its interfaces behind, with all traffic denied.
func (r *namespaces) reserveLink(peer netns.Namespace) (netns.Link, error) {
	for slot := range maxSandboxes {
		link := netns.Link{Name: fmt.Sprint(interfacePrefix, slot), Peer: peer}
		if _, taken := r.slots.LoadOrStore(link.Name, true); taken {
			continue
		}
		if link.Exists() {
			r.slots.Delete(link.Name)
			continue
		}
		link.Subnets = []netip.Prefix{
			netip.MustParsePrefix(fmt.Sprintf("10.213.%d.%d/30", slot/64, slot%64*4)),
			netip.MustParsePrefix(fmt.Sprintf("fde2:b000:0:%x::/64", slot)),
		}
		return link, nil
	}
	return netns.Link{}, fmt.Errorf("all %d network slots are taken", maxSandboxes)
}
