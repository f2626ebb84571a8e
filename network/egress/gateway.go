package egress

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/dnsfilter"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/inspect"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// Gateway enforces the policies of the sandboxes attached to it, on the traffic
// that is redirected to it or sent to its forward proxy. It is safe for concurrent use.
type Gateway struct {
	options      Options
	node         *flow.Node
	dialer       dial.Dialer
	filter       dnsfilter.Filter
	inspector    inspect.Inspector
	timing       relay.Timing
	unidentified unidentifiedSet

	mu       sync.Mutex
	servers  map[*server]struct{}
	shutDown bool
}

// New returns a Gateway with no sandboxes. It opens nothing and starts nothing.
func New(options Options) (*Gateway, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	services, servicesErr := options.services()
	proxy, proxyErr := options.httpProxy()
	if err := cmp.Or(servicesErr, proxyErr); err != nil {
		return nil, err
	}
	config := flow.Config{
		MaxConnections: options.MaxConnections, MaxNodeConnections: options.MaxNodeConnections, MaxBufferBytes: options.MaxBufferBytes,
		HelloTimeout: options.HelloTimeout, FilterDNS: !options.UnfilteredDNS, KeepOpenFlows: options.KeepOpenFlows,
		Services: services, Log: options.ConnectionLog, Logger: options.Logger,
	}
	if options.OnDecision != nil {
		config.OnDecision = func(e flow.Event) { options.OnDecision(Event(e)) }
	}
	g := &Gateway{options: options, node: flow.NewNode(config), timing: relay.DefaultTiming(), servers: map[*server]struct{}{}}
	g.dialer = dial.Dialer{Resolver: options.Resolver, Sockets: options.Dialer, HTTPProxy: proxy, AskServers: g.filter.Resolve}
	g.filter = dnsfilter.Filter{Dialer: &g.dialer}
	g.inspector = inspect.Inspector{Dialer: &g.dialer, UpstreamRoots: options.UpstreamRoots, ResolvePlaceholder: options.ResolvePlaceholder}
	if options.WrapTransport != nil {
		if err := g.inspector.SetHook(options.WrapTransport); err != nil {
			return nil, fmt.Errorf("egress: Options.WrapTransport %w", err)
		}
	}
	g.unidentified.init(options.MaxNodeConnections)
	if options.CA != nil {
		if err := g.SetCA(options.CA); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// Profile returns the features that this gateway enforces. Header rules need
// Options.CA, placeholders also need Options.ResolvePlaceholder, and entries
// beyond E2B need Options.Extensions.
func (g *Gateway) Profile() network.Profile {
	features := network.FeatureIPv6 | network.FeatureNames | network.FeatureWildcards |
		network.FeatureDNSServers | network.FeatureProxy | g.options.Extensions
	if g.options.CA != nil {
		features |= network.FeatureRules
		if g.options.ResolvePlaceholder != nil {
			features |= network.FeaturePlaceholders
		}
	}
	if !g.options.UnfilteredDNS {
		features |= network.FeatureDNSFilter
	}
	profile := network.Profile{Features: features}
	for _, service := range g.options.Services {
		profile.ServiceNames = append(profile.ServiceNames, network.NormalizeHost(service.Name))
	}
	if g.options.ProxyOnly {
		profile.Check = refuseUDP
	}
	return profile
}

// checkEnforceable returns an error if p needs a feature that the gateway lacks.
func (g *Gateway) checkEnforceable(p *network.Policy) error {
	// A placeholder without a resolver fails each request that needs it, so nothing passes unenforced.
	missing := p.Needs() &^ g.Profile().Features &^ network.FeaturePlaceholders
	var fix string
	if missing&network.FeatureRules != 0 {
		fix += "set Options.CA, or "
	}
	if missing&network.FeatureDNSFilter != 0 {
		fix += "remove Options.UnfilteredDNS, or "
	}
	if missing&extensions != 0 {
		fix += "add to Options.Extensions, or "
	}
	if missing != 0 {
		return fmt.Errorf("the policy needs %v, which this gateway does not enforce; %scompile with Gateway.Profile", missing, fix)
	}
	if g.options.ProxyOnly {
		if problems := refuseUDP(p); problems != nil {
			return &network.ValidationError{Problems: problems}
		}
	}
	return nil
}

// Attach adds a sandbox that sends from addrs. All its traffic is denied until
// the first Apply. Attaching it again with the same addresses changes nothing. With
// [Options.Identify], only DNS over UDP needs the addresses. With
// [Options.ProxyOnly] they are optional, and only keep other sandboxes from reaching them.
func (g *Gateway) Attach(id string, addrs []netip.Addr) error {
	if id == "" {
		return errors.New("egress: attach: the sandbox's ID is empty")
	}
	if len(addrs) == 0 && g.options.Identify == nil && !g.options.ProxyOnly {
		return fmt.Errorf("egress: attach %q: no addresses; give those that the sandbox sends from", id)
	}
	sources := make([]netip.Addr, len(addrs))
	for i, addr := range addrs {
		if sources[i] = flow.Plain(addr); !addr.IsValid() || sources[i].IsUnspecified() {
			return fmt.Errorf("egress: attach %q: addrs[%d] is %v; give an address that the sandbox sends from", id, i, addr)
		}
	}
	sb, err := g.node.Attach(id, sources)
	if err != nil {
		return fmt.Errorf("egress: attach %q: %w", id, err)
	}
	dnsfilter.Attach(sb)
	return nil
}

// Apply sets the policy of an attached sandbox, unless a later generation has been
// applied. A nil policy denies everything. A policy that needs a feature outside
// [Gateway.Profile] is refused, and changes nothing. Placeholders are the
// exception: without a resolver, each request that needs one fails.
//
// Before Apply returns, it resets the connections that the policy denies or would
// route differently. [Options.KeepOpenFlows] keeps them open. Apply always resets a
// connection with a request in progress whose injected headers no longer apply.
func (g *Gateway) Apply(id string, generation int64, p *network.Policy) error {
	sb := g.node.Sandbox(id)
	if sb == nil {
		return fmt.Errorf("egress: apply to %q: not attached; call Attach first", id)
	}
	if err := sb.Apply(generation, p, g.checkEnforceable); err != nil {
		return fmt.Errorf("egress: apply to %q: %w", id, err)
	}
	return nil
}

// Detach forgets a sandbox and ends all its connections. It keeps the sandbox's
// connection log. It does nothing for a sandbox that is not attached.
func (g *Gateway) Detach(id string) { g.node.Detach(id) }
