package enforce

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"net/url"
	"time"

	"github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
	"github.com/e2bnet/e2bnet/network/node"
)

// sandboxID names the only sandbox.
const sandboxID = "command"

const extensions = network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets

// Profile returns what a run enforces, whether it captures traffic or uses the proxy.
func Profile() (network.Profile, error) {
	ca, err := egress.NewCA()
	if err != nil {
		return network.Profile{}, err
	}
	gateway, err := egress.New(egress.Options{ProxyOnly: true, Extensions: extensions, CA: ca})
	if err != nil {
		return network.Profile{}, err
	}
	profile := gateway.Profile()
	profile.CaptureDNS, profile.DefaultDNSServers = true, []netip.Addr{Nameserver}
	return profile, nil
}

type enforcer struct {
	Settings
	router   confine.Router
	denials  *denialPrinter
	ports    forwarder
	log      *connlog.Recorder
	shutdown func(context.Context) error // of the node, or else of the proxy
}

func (e *enforcer) start(out io.Writer) (ready Ready, err error) {
	options, err := e.options(out)
	if err != nil {
		return ready, err
	}
	ready.CA, e.log = options.Gateway.CA.Certificate[0], options.Gateway.ConnectionLog
	if e.router.Link != nil {
		if err := e.ports.start(e.router, e.HostPorts, e.Published); err != nil {
			return ready, err
		}
		if err = e.capture(options); err == nil {
			return ready, nil
		}
		ready.NotCaptured = err.Error()
	}
	ready.ProxyURL, err = e.serveProxy(options)
	return ready, err
}

func (e *enforcer) options(out io.Writer) (o node.Options, err error) {
	lookups, err := e.DNS.start(e.router.Machine)
	if err != nil {
		return o, err
	}
	o.Profile = network.Profile{Block: e.Own, DefaultDNSServers: lookups.standIns(), CaptureDNS: true}
	o.Gateway = egress.Options{
		Extensions: extensions, Services: e.Services, HTTPProxy: e.Proxy,
		Dialer: lookups, Resolver: lookups,
		ConnectionLog: &connlog.Recorder{MaxRows: 1 << 16}, OnDecision: e.denials.print,
		Logger: slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: slog.LevelWarn})),
		// The command has no neighbors to protect.
		MaxConnections: 1 << 20,
	}
	if len(e.Secrets) > 0 {
		o.Gateway.WrapTransport = secrets(e.Secrets).wrap
	}
	if o.Gateway.CA, err = egress.NewCA(); err != nil || len(e.Roots) == 0 {
		return o, err
	}
	if o.Gateway.UpstreamRoots, err = x509.SystemCertPool(); err != nil {
		o.Gateway.UpstreamRoots = x509.NewCertPool()
	}
	for _, der := range e.Roots {
		root, err := x509.ParseCertificate(der)
		if err != nil {
			return o, err
		}
		o.Gateway.UpstreamRoots.AddCert(root)
	}
	return o, nil
}

// capture has the node's rules send all TCP and DNS to its gateway.
func (e *enforcer) capture(o node.Options) error {
	link, err := e.router.Link()
	if err != nil {
		return err
	}
	const noLimit = -1
	o.Firewall = nftables.Options{
		InterfacePrefix: link.Interface[:len(link.Interface)-1], GatewayOnly: true,
		MaxFlows: noLimit, MaxFlowsPerSecond: noLimit, MaxDNSQueriesPerSecond: noLimit, MaxBytesPerSecond: noLimit,
	}
	ctx := context.Background()
	n, err := node.Start(ctx, o)
	if err != nil {
		return errors.Join(err, link.Remove())
	}
	e.denials.profile = n.Profile()
	if err := n.Attach(ctx, node.Sandbox{ID: sandboxID, Interface: link.Interface, Addrs: link.Addrs, Generation: 1, Network: e.Network}); err != nil {
		return errors.Join(err, n.Close(), link.Remove())
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() { defer close(stopped); e.watchKernel(n, stop) }()
	e.shutdown = func(ctx context.Context) error { close(stop); <-stopped; return n.Shutdown(ctx) }
	return nil
}

// watchKernel prints the denials that never reach the gateway.
func (e *enforcer) watchKernel(n *node.Node, stop <-chan struct{}) {
	for running := true; running; {
		select {
		case <-time.After(time.Second / 2):
		case <-stop:
			running = false
		}
		log, _ := n.ReadLog(context.Background(), sandboxID)
		for _, row := range log.Filter(connlog.Denied).Entries {
			if row.Protocol == network.ProtocolUDP || row.Protocol == network.ProtocolICMP {
				e.denials.print(egress.Event{Destination: row.Destination()})
			}
		}
	}
}

// serveProxy listens on the command's loopback, and returns the URL.
func (e *enforcer) serveProxy(o node.Options) (network.Secret, error) {
	o.Gateway.ProxyOnly = true
	gateway, err := egress.New(o.Gateway)
	if err != nil {
		return network.Secret{}, err
	}
	profile, config := gateway.Profile(), e.Network
	profile.Block = o.Profile.Block
	if config.Egress.DNSServers == nil {
		config.Egress.DNSServers = []string{} // the proxy looks names up
	}
	e.denials.profile, e.shutdown = profile, gateway.Shutdown
	policy, err := profile.Compile(config)
	if err := errors.Join(err, gateway.Attach(sandboxID, nil), gateway.Apply(sandboxID, 1, policy)); err != nil {
		return network.Secret{}, err
	}
	listener, err := e.router.Command.Listen(netip.AddrPortFrom(loopbacks[0], 0))
	if err != nil {
		return network.Secret{}, err
	}
	proxy, callers := url.URL{Scheme: "http", Host: listener.Addr().String()}, egress.ProxyOptions{SandboxID: sandboxID}
	if e.router.Link == nil { // every user of this machine can reach the listener
		token := network.NewSecret(rand.Text())
		proxy.User = url.UserPassword(sandboxID, token.Reveal())
		callers = egress.ProxyOptions{Token: func(context.Context, string) (network.Secret, error) { return token, nil }}
	}
	go func() {
		if err := gateway.ServeProxy(listener, callers); err != nil {
			o.Gateway.Logger.Error("the proxy has stopped", "err", err)
		}
	}()
	return network.NewSecret(proxy.String()), nil
}

func (e *enforcer) stop(ctx context.Context) connlog.Log {
	e.ports.stop(ctx)
	_ = e.shutdown(ctx) // an error only says that connections were reset
	log, _ := e.log.ReadLog(context.Background(), sandboxID)
	return log
}
