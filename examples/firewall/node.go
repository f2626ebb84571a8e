package main

import (
	"context"
	"errors"
	"expvar"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/ingress"
	"github.com/e2bnet/e2bnet/network/nftables"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	// These ports are below the ephemeral range, so that no other program gets one
	// by chance, and with it the redirected traffic, after this process has died.
	gatewayPort, dnsPort = 15001, 15053

	domain = "localhost"
)

// node is the API server and the enforcers behind it.
type node struct {
	server    *serve.Server
	sandboxes *sandbox.Service
	runtime   *namespaces
	teams     teamRuntime
	gateway   *egress.Gateway
	caPEM     []byte

	redirected     net.Listener
	queries        *net.UDPConn // nil without the DNS filter
	ingress        net.Listener // nil without ingress
	ingressHandler http.Handler
}

// newNode listens first, so that a second copy fails before it changes a rule.
func newNode(ctx context.Context, c config) (n *node, err error) {
	n = &node{}
	c.gateway.ResolvePlaceholder = n.resolvePlaceholder
	if c.gateway.CA, n.caPEM, err = newAuthority(); err != nil {
		return nil, err
	}
	if err := n.listen(c); err != nil {
		return nil, err
	}
	if c.caOut != "" {
		if err := os.WriteFile(c.caOut, n.caPEM, 0o644); err != nil {
			return nil, fmt.Errorf("-ca-out: %w", err)
		}
	}
	if err := n.enforce(ctx, c); err != nil {
		return nil, fmt.Errorf("%w\nTo try it with no root, use -demo", err)
	}
	n.teams.Runtime, n.teams.keys = n.runtime, apikey.NewMemoryStore()
	n.sandboxes, err = n.server.API(n.teams.keys, serve.OwnedByKey, sandbox.Options{
		Store: sandbox.NewMemoryStore(), Runtime: &n.teams, Pauser: n.runtime, Profile: n.runtime.profile,
		SupportsDiskOnly: true, // a namespace has no memory to drop
	})
	if err != nil {
		return nil, err
	}
	n.server.Reconcile = func(ctx context.Context) error {
		repaired, err := n.runtime.firewall.Repair(ctx)
		if repaired {
			slog.Warn("repaired the firewall: an update was cut short, or something removed the nftables table and opened every sandbox")
		}
		return err
	}
	n.ingressHandler, err = ingress.NewHandler(ingress.Options{Domain: domain, TokenKey: n.server.TokenKey(), Find: n.find})
	return n, err
}

func (n *node) listen(c config) (err error) {
	if n.server, err = serve.New(c.Flags); err != nil {
		return err
	}
	redirected := net.ListenConfig{KeepAlive: -1} // Detach ends a dead guest's connections
	redirected.SetMultipathTCP(false)
	if n.redirected, err = redirected.Listen(context.Background(), "tcp", fmt.Sprint(":", gatewayPort)); err != nil {
		return fmt.Errorf("%w; is another copy running?", err)
	}
	if !c.gateway.UnfilteredDNS {
		if n.queries, err = net.ListenUDP("udp", &net.UDPAddr{Port: dnsPort}); err != nil {
			return err
		}
	}
	if c.ingress != "" {
		if n.ingress, err = net.Listen("tcp", c.ingress); err != nil {
			return fmt.Errorf("-ingress %q: %w; give a free address such as 127.0.0.1:3002", c.ingress, err)
		}
	}
	return nil
}

func (n *node) enforce(ctx context.Context, c config) (err error) {
	if c.gateway.OnDecision == nil {
		c.gateway.OnDecision = countDecision
	}
	logs := new(connlog.Recorder)
	c.gateway.ConnectionLog, c.gateway.Extensions = logs, policyfile.Extensions
	if c.gateway.UnfilteredDNS {
		c.gateway.Extensions &^= network.FeatureNamePorts // only a lookup tells the name of such a connection
	}
	if n.gateway, err = egress.New(c.gateway); err != nil {
		return err
	}
	options := nftables.Options{
		InterfacePrefix: interfacePrefix, Masquerade: true,
		Gateway: n.gateway, GatewayPort: gatewayPort, ConnectionLog: logs,
		// For each sandbox. They are generous: they stop a flood, and not a busy job.
		MaxFlows: 16_384, MaxFlowsPerSecond: 20_000, MaxDNSQueriesPerSecond: 500, MaxBytesPerSecond: 16 << 30,
	}
	if !c.gateway.UnfilteredDNS {
		options.DNSPort = dnsPort
	}
	firewall, err := nftables.New(options)
	if err != nil {
		return err
	}
	// The records are in memory, so no sandbox of an earlier process is running.
	if err := firewall.Install(ctx); err != nil {
		return err
	}
	n.runtime = &namespaces{firewall: firewall, profile: firewall.Profile(), logs: logs}
	n.server.Logs = firewall
	n.runtime.profile.DefaultDNSServers = c.defaultDNS
	if n.ingress != nil {
		n.runtime.profile.Features |= ingress.Features
	}
	serve.Counters.Set("kernel", expvar.Func(func() any {
		counters, err := firewall.Counters(ctx)
		if err != nil {
			return err.Error()
		}
		return counters
	}))
	return netns.Host.Forward()
}

func countDecision(e egress.Event) {
	verdict := "egress_denied_"
	if e.Decision.Allowed {
		verdict = "egress_allowed_"
	}
	serve.Counters.Add(verdict+string(e.Decision.Reason), 1)
}

// find tells the ingress proxy where a sandbox is.
func (n *node) find(ctx context.Context, id string) (ingress.Sandbox, error) {
	sb, err := n.sandboxes.Get(ctx, sandbox.Ref{ID: id, AnyOwner: true})
	if err != nil && !errors.Is(err, sandbox.ErrNotFound) {
		return ingress.Sandbox{}, err
	}
	link, ok := n.runtime.link(id)
	if !ok || sb.State != sandbox.Running {
		return ingress.Sandbox{}, ingress.ErrNotFound
	}
	return ingress.Sandbox{Ingress: sb.Network.Ingress, Addr: link.PeerAddrs()[0]}, nil
}

// run serves until ctx ends or a listener fails, and then removes the sandboxes,
// whose records end with the process.
func (n *node) run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var servers sync.WaitGroup
	var gatewayErr, dnsErr, ingressErr, logErr error
	servers.Go(func() { logErr = n.runtime.firewall.RunLog(ctx); stop() })
	servers.Go(func() { gatewayErr = n.gateway.Serve(n.redirected); stop() })
	if n.queries != nil {
		servers.Go(func() { dnsErr = n.gateway.ServeDNS(n.queries); stop() })
	}
	proxy := &http.Server{Handler: n.ingressHandler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	proxy.Protocols = new(http.Protocols)
	proxy.Protocols.SetHTTP1(true)
	proxy.Protocols.SetUnencryptedHTTP2(true) // for gRPC
	if n.ingress != nil {
		servers.Go(func() {
			if err := proxy.Serve(n.ingress); !errors.Is(err, http.ErrServerClosed) {
				ingressErr = err
			}
			stop()
		})
	}
	err := n.server.Run(ctx)

	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	err = errors.Join(err, proxy.Close(), n.runtime.stopAll(closing), n.gateway.Shutdown(closing), n.runtime.firewall.Close())
	servers.Wait()
	return errors.Join(err, gatewayErr, dnsErr, ingressErr, logErr)
}
