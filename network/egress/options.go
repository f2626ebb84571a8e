package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// Options configure a Gateway. The zero value enforces names and proxies behind
// a Linux redirect.
//
// The functions and interfaces are called concurrently, with no lock held, on
// a goroutine of the connection or query concerned. A slow call delays only that
// connection, and a panic affects only that connection.
type Options struct {
	// Identify returns the sandbox and the destination of a connection. Nil finds
	// the sandbox by source address and the destination by SO_ORIGINAL_DST,
	// which needs Linux, and a kernel that stops forged source addresses.
	// If Identify blocks, it must return when ctx ends. Shutdown ends ctx.
	Identify func(ctx context.Context, conn net.Conn) (sandboxID string, destination netip.AddrPort, err error)
	// Resolver looks up allowed names and proxies. Nil means net.DefaultResolver.
	// Where a policy names its own DNS servers, the gateway asks those for allowed names.
	Resolver Resolver
	// Dialer makes every outgoing connection. Nil means a net.Dialer. The gateway
	// turns keep-alives on for a TCP connection that lasts a few seconds. When a name
	// has several addresses, the gateway races them, and cancels the slower dials.
	// [IdentityFrom] gets the sandbox from the context.
	Dialer Dialer
	// HTTPProxy, if it has a URL, carries the outgoing connections.
	HTTPProxy HTTPProxy
	// Services are the operator's own servers that a policy may allow by name.
	Services []Service

	// CA signs the certificates of names that have a header rule or a request entry,
	// and sandboxes must trust it. Make one with [NewCA]. Nil means no rules.
	CA *tls.Certificate
	// UpstreamRoots verify the servers of those names. Nil means the system's roots.
	UpstreamRoots *x509.CertPool
	// ResolvePlaceholder gives the value of a placeholder in a header rule, for
	// each request. [network.RequestHost] gets the request's host from ctx. An error
	// fails the request, and its text is neither logged nor shown to the sandbox.
	// Wrap [network.ErrSecretMissing] or [network.ErrSecretRefused] to give the
	// connection log a reason. Refuse a secret that is bound to no host if the
	// placeholder is Restricted. The value is masked in the response. Nil means no placeholders.
	ResolvePlaceholder func(ctx context.Context, sandboxID string, p network.Placeholder) (network.Secret, error)
	// WrapTransport, if set, is called once, and its result sends each HTTPS request that
	// the gateway inspects: those to a name with a header rule or a request entry. It can
	// sign a request or add a token. The request has been allowed, and has its rule's headers.
	// Its URL.Host is the verified name, with the port unless that is 443, and next sends to
	// no other. Use [IdentityFrom] and [Mask] on its context. An error of the hook's own
	// gives 502, and is neither logged nor shown. With a hook, HTTP/1.1 is slower.
	WrapTransport func(next http.RoundTripper) http.RoundTripper

	// UnfilteredDNS turns the DNS filter off, so that a sandbox with an allowed name can
	// look up any name, and send data out that way. See [Gateway.ServeDNS].
	UnfilteredDNS bool
	// Extensions turns on entries that go beyond E2B: any of [network.FeaturePorts],
	// [network.FeatureNamePorts], which needs FeaturePorts and the DNS filter,
	// [network.FeatureRequests], which needs CA, and [network.FeaturePresets].
	Extensions network.Features
	// ProxyOnly says that sandboxes reach the network only through
	// [Gateway.ServeProxy]. A sandbox then needs no address, FeatureNamePorts needs
	// no DNS filter, and [Gateway.Profile] refuses entries for UDP.
	ProxyOnly bool
	// KeepOpenFlows lets connections outlive an update that denies them. Where the
	// gateway inspects HTTP, with or without TLS, the current policy still judges
	// each new request. See [Gateway.Apply] for requests with injected headers.
	KeepOpenFlows bool

	// MaxConnections limits each sandbox's open connections and unanswered DNS
	// queries, together. Zero means 1,024.
	MaxConnections int
	// MaxNodeConnections limits the connections of all sandboxes together, so that
	// they cannot use up the process's file descriptors. On a full node, a sandbox
	// below its fair share takes the place of the newest connection of the sandbox
	// that has the most. Zero means [NodeConnectionLimit], and -1 no limit.
	MaxNodeConnections int
	// MaxBufferBytes limits the memory that all sandboxes' traffic can make the gateway
	// hold, beyond a few kilobytes for each connection. A sandbox can hold as much as then
	// stays free, and always 2 MiB. At that limit, what needs more memory waits or is refused
	// with [ReasonLimit]. Buffers that only add speed get at most half, and streams slow
	// down without them. Zero means 96 MiB.
	MaxBufferBytes int64
	// HelloTimeout limits the wait for a TLS hello, the head of an HTTP request
	// or a DNS query over TCP. Zero means 10 seconds.
	HelloTimeout time.Duration

	// ConnectionLog, if set, gets a row for each connection, DNS query and refused
	// request. Detach keeps a sandbox's log, so call [connlog.Recorder.Remove] when
	// the sandbox is gone.
	ConnectionLog *connlog.Recorder
	// OnDecision, if set, is called with each decision.
	OnDecision func(Event)
	// Logger gets problems on the host as warnings and errors, and unreachable
	// destinations at debug level. Nil means slog.Default.
	Logger *slog.Logger
}

// Resolver looks up names. A [*net.Resolver] is one; the gateway keeps it from
// trying the host's search domains. It also keeps each sandbox's results for their
// TTL, on Linux or with PreferGo. Any other Resolver must do its own caching.
type Resolver interface {
	// LookupNetIP is given "ip", and a name in the form of [network.NormalizeHost].
	LookupNetIP(ctx context.Context, network, name string) ([]netip.Addr, error)
}

// Dialer makes connections. A [*net.Dialer] is one.
type Dialer interface {
	// DialContext is given "tcp" or "udp", and an address that has been
	// checked, never a name. Half-closes need a CloseWrite method on the result.
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

const (
	defaultMaxConnections = 1024
	defaultMaxBufferBytes = 96 << 20
	defaultHelloTimeout   = 10 * time.Second
)

func (o Options) withDefaults() (Options, error) {
	switch {
	case o.MaxConnections < 0:
		return o, fmt.Errorf("egress: Options.MaxConnections is %d; give a positive limit, or 0 for the default", o.MaxConnections)
	case o.MaxNodeConnections < -1:
		return o, fmt.Errorf("egress: Options.MaxNodeConnections is %d; give a positive limit, 0 for the default, or -1 for none", o.MaxNodeConnections)
	case o.MaxBufferBytes < 0:
		return o, fmt.Errorf("egress: Options.MaxBufferBytes is %d; give a positive limit, or 0 for the default", o.MaxBufferBytes)
	case o.HelloTimeout < 0:
		return o, fmt.Errorf("egress: Options.HelloTimeout is %v; give a positive time, or 0 for the default", o.HelloTimeout)
	}
	o.MaxConnections = cmp.Or(o.MaxConnections, defaultMaxConnections)
	o.MaxNodeConnections = cmp.Or(o.MaxNodeConnections, NodeConnectionLimit())
	o.MaxBufferBytes = cmp.Or(o.MaxBufferBytes, defaultMaxBufferBytes)
	o.HelloTimeout = cmp.Or(o.HelloTimeout, defaultHelloTimeout)
	if o.Resolver == nil {
		o.Resolver = net.DefaultResolver
	}
	if o.Dialer == nil {
		o.Dialer = dial.System{}
	}
	if o.Logger == nil {
		o.Logger = slog.Default()
	}
	return o, o.checkExtensions()
}

// NodeConnectionLimit returns the default of Options.MaxNodeConnections. It keeps the
// gateway within three quarters of the process's limit on file descriptors
// (RLIMIT_NOFILE). The rest is left for the API, the firewall and the host's own work.
// On a system without such a limit, it assumes 16,384 descriptors.
func NodeConnectionLimit() int { return flow.DefaultNodeConnections() }
