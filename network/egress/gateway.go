package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/e2bnet/e2bnet/network"
)

// Gateway enforces the policies of the sandboxes attached to it, on the traffic
// that is redirected to it or sent to its forward proxy. It is safe for concurrent use.
type Gateway struct {
	options        Options
	authority      atomic.Pointer[authority] // nil without a CA
	hostAddresses  hostAddresses
	node           *nodeLimit // nil if Options.MaxNodeConnections is -1
	buffers        bufferPool
	watchdogTiming watchdogTiming
	pendingReports atomic.Int64
	proxyCallers   unidentifiedSet // see unidentifiedCallers

	mu        sync.RWMutex
	byID      map[string]*sandbox
	byAddress map[netip.Addr]*sandbox
	servers   map[*server]struct{}
	shutDown  bool
}

// New returns a Gateway with no sandboxes. It opens nothing and starts nothing.
func New(options Options) (*Gateway, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	g := &Gateway{
		options:        options,
		hostAddresses:  hostAddresses{ask: isHostAddress},
		node:           newNodeLimit(options.MaxNodeConnections),
		watchdogTiming: defaultWatchdogTiming(),
		byID:           map[string]*sandbox{},
		byAddress:      map[netip.Addr]*sandbox{},
		servers:        map[*server]struct{}{},
	}
	g.proxyCallers.init(maxUnidentifiedCallers)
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
	if g.options.ProxyOnly {
		return network.Profile{Features: features, Check: refuseUDP}
	}
	return network.Profile{Features: features}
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
		if sources[i] = plain(addr); !addr.IsValid() || sources[i].IsUnspecified() {
			return fmt.Errorf("egress: attach %q: addrs[%d] is %v; give an address that the sandbox sends from", id, i, addr)
		}
	}
	slices.SortFunc(sources, netip.Addr.Compare)
	sources = slices.Compact(sources)

	g.mu.Lock()
	defer g.mu.Unlock()
	if attached := g.byID[id]; attached != nil {
		if !slices.Equal(attached.addrs, sources) {
			return fmt.Errorf("egress: attach %q: already attached with %v; detach it first", id, attached.addrs)
		}
		return nil
	}
	for _, addr := range sources {
		if owner := g.byAddress[addr]; owner != nil {
			return fmt.Errorf("egress: attach %q: %v belongs to sandbox %q; detach that first", id, addr, owner.id)
		}
	}
	sb := g.newSandbox(id, sources)
	sb.log = g.options.ConnectionLog.Open(id)
	g.byID[id] = sb
	for _, addr := range sources {
		g.byAddress[addr] = sb
	}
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
	sb := g.sandboxByID(id)
	if sb == nil {
		return fmt.Errorf("egress: apply to %q: not attached; call Attach first", id)
	}
	return sb.latch.Do(generation, func() error {
		if err := g.checkEnforceable(p); err != nil {
			return fmt.Errorf("egress: apply to %q: %w", id, err)
		}
		next := newPolicy(p, !g.options.UnfilteredDNS)
		sb.policy.Store(next)
		for _, f := range sb.openFlows() {
			if !g.options.KeepOpenFlows {
				f.review(next)
			}
			f.reviewCredentials(next)
		}
		return nil
	})
}

// Detach forgets a sandbox and ends all its connections. It keeps the sandbox's
// connection log. It does nothing for a sandbox that is not attached.
func (g *Gateway) Detach(id string) {
	g.mu.Lock()
	sb := g.byID[id]
	if sb != nil {
		delete(g.byID, id)
		for _, addr := range sb.addrs {
			delete(g.byAddress, addr)
		}
	}
	g.mu.Unlock()
	if sb != nil {
		sb.close()
	}
}

func (g *Gateway) sandboxByID(id string) *sandbox {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.byID[id]
}

func (g *Gateway) sandboxAt(addr netip.Addr) *sandbox {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.byAddress[plain(addr)]
}

// plain returns addr without an IPv4 mapping or a zone, so that equal addresses compare equal.
func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }
