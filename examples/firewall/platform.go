package main

import (
	"context"
	"errors"
	"expvar"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/examples/internal/nodeflags"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/ingress"
	"github.com/e2bnet/e2bnet/network/nftables"
	"github.com/e2bnet/e2bnet/network/node"
	"github.com/e2bnet/e2bnet/sandbox"
)

const domain = "localhost"

// platform is the API server, and the node and the ingress proxy behind it.
type platform struct {
	server    *serve.Server
	sandboxes *sandbox.Service
	node      *node.Node
	runtime   *namespaces
	teams     teamRuntime

	ingress        net.Listener // nil without ingress
	ingressHandler http.Handler
}

// newPlatform checks what it can first, so that a bad flag changes no rule.
func newPlatform(ctx context.Context, c config) (p *platform, err error) {
	p = &platform{}
	if p.server, err = serve.New(c.Flags); err != nil {
		return nil, err
	}
	if c.ingress != "" {
		if p.ingress, err = net.Listen("tcp", c.ingress); err != nil {
			return nil, fmt.Errorf("-ingress %q: %w; give a free address such as 127.0.0.1:3002", c.ingress, err)
		}
		c.node.Profile.Features |= ingress.Features
	}
	if _, err := os.Stat(filepath.Dir(c.caOut)); err != nil {
		return nil, fmt.Errorf("-ca-out: %w", err)
	}
	if err := p.startNode(ctx, c); err != nil {
		return nil, err
	}

	p.runtime, p.server.Logs = &namespaces{node: p.node}, p.node
	p.teams.Runtime, p.teams.keys = p.runtime, apikey.NewMemoryStore()
	p.sandboxes, err = p.server.API(p.teams.keys, serve.OwnedByKey, sandbox.Options{
		Store: sandbox.NewMemoryStore(), Runtime: &p.teams, Pauser: p.runtime, Profile: p.node.Profile(),
		SupportsDiskOnly: true, // a namespace has no memory to drop
	})
	if err != nil {
		return nil, err
	}
	p.ingressHandler, err = ingress.NewHandler(ingress.Options{Domain: domain, TokenKey: p.server.TokenKey(), Find: p.find})
	return p, err
}

// startNode gives no StateDir: the records are in memory, so no sandbox of an
// earlier process is running.
func (p *platform) startNode(ctx context.Context, c config) (err error) {
	c.node.Firewall = nftables.Options{InterfacePrefix: interfacePrefix, Masquerade: true}
	c.node.Gateway.ResolvePlaceholder = p.resolvePlaceholder
	if c.node.Gateway.OnDecision == nil {
		c.node.Gateway.OnDecision = countDecision
	}
	if p.node, err = node.Start(ctx, c.node); errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w\nTo try it with no root, use -demo", err)
	} else if err != nil {
		return err
	}
	serve.Counters.Set("kernel", expvar.Func(func() any {
		counters, err := p.node.Counters(ctx)
		if err != nil {
			return err.Error()
		}
		return counters
	}))
	return errors.Join(nodeflags.WriteCA(c.caOut, p.node), netns.Host.Forward())
}

func countDecision(e egress.Event) {
	verdict := "egress_denied_"
	if e.Decision.Allowed {
		verdict = "egress_allowed_"
	}
	serve.Counters.Add(verdict+string(e.Decision.Reason), 1)
}

// find tells the ingress proxy where a sandbox is.
func (p *platform) find(ctx context.Context, id string) (ingress.Sandbox, error) {
	sb, err := p.sandboxes.Get(ctx, sandbox.Ref{ID: id, AnyOwner: true})
	if err != nil && !errors.Is(err, sandbox.ErrNotFound) {
		return ingress.Sandbox{}, err
	}
	link, ok := p.runtime.link(id)
	if !ok || sb.State != sandbox.Running {
		return ingress.Sandbox{}, ingress.ErrNotFound
	}
	return ingress.Sandbox{Ingress: sb.Network.Ingress, AgentToken: sb.Instance.EnvdToken, Addr: link.PeerAddrs()[0]}, nil
}

// run serves until ctx ends or a listener fails, and then removes the sandboxes,
// whose records end with the process.
func (p *platform) run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var servers sync.WaitGroup
	var nodeErr, ingressErr error
	servers.Go(func() { nodeErr = p.node.Wait(); stop() })
	proxy := &http.Server{Handler: p.ingressHandler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	proxy.Protocols = new(http.Protocols)
	proxy.Protocols.SetHTTP1(true)
	proxy.Protocols.SetUnencryptedHTTP2(true) // for gRPC
	if p.ingress != nil {
		servers.Go(func() {
			if err := proxy.Serve(p.ingress); !errors.Is(err, http.ErrServerClosed) {
				ingressErr = err
			}
			stop()
		})
	}
	err := p.server.Run(ctx)

	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	err = errors.Join(err, proxy.Close(), p.runtime.stopAll(closing), p.node.Close())
	servers.Wait()
	return errors.Join(err, nodeErr, ingressErr)
}
