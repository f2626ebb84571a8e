package nftables

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// Options configure a [Firewall].
type Options struct {
	// InterfacePrefix begins the name of every interface that leads to a
	// sandbox, and of no other. Such an interface is closed while it is not
	// attached, so no order of calls leaves it open. It must never be a port of a
	// bridge, whose packets the rules do not see.
	InterfacePrefix string
	// AttachedOnly replaces InterfacePrefix where another program, such as a CNI
	// plugin, names the interfaces. The rules leave an interface alone until it is
	// attached, so start a guest only after Attach succeeds. From then on the
	// interface is confined until it is deleted, also after Detach and restarts.
	// A sandbox's flow is denied if other rules, such as kube-proxy's, translate
	// its destination.
	AttachedOnly bool
	// Table names the table, of family inet, that the Firewall takes over. Empty
	// means "e2bnet".
	Table string

	// Gateway, if set, enforces what addresses alone cannot. The host serves it,
	// and leaves its other calls to the Firewall.
	Gateway Gateway
	// GatewayPort is the TCP port that the Gateway serves, on all addresses. Only
	// redirected traffic can reach it. Choose a fixed port that nothing else will
	// take, since the redirect outlives the process.
	GatewayPort uint16
	// DNSPort is the UDP port of the Gateway's DNS filter, chosen likewise. It is
	// required if the Gateway filters DNS, and refused otherwise.
	DNSPort uint16

	// GatewayRanges have addresses that only the Gateway can serve, such as its
	// stand-ins for services. TCP to them goes to the Gateway under every policy.
	GatewayRanges []netip.Prefix
	// GatewayOnly is for a host whose kernel has no route out. All TCP and DNS goes
	// to the Gateway, whatever the policy says, and other traffic is refused.
	GatewayOnly bool

	// InboundSources may connect to sandboxes, for example an ingress proxy on
	// another machine. Otherwise only the host itself can. They can use UDP only
	// through a port that the host's own destination NAT publishes, or where the
	// sandbox's policy allows their address. Sandboxes never reach each other.
	InboundSources []netip.Prefix
	// Masquerade makes what sandboxes send leave with the host's own address, for
	// a host that has no such rule of its own.
	Masquerade bool
	// KeepOpenFlows lets flows in the kernel outlive an update that denies them.
	// A Gateway has its own such option.
	KeepOpenFlows bool
	// Unowned lets other programs change or remove the table, as "nft flush
	// ruleset" does. By default, on Linux 6.9 and later, only this process can
	// while it runs.
	Unowned bool

	// Extensions turns on entries that go beyond E2B. The kernel alone enforces one
	// kind: [network.FeaturePorts], for addresses and ranges. With a Gateway, turn
	// extensions on there, and the Firewall follows its Profile.
	Extensions network.Features

	// ConnectionLog, if set, gets the flows that the kernel itself allows or denies.
	// Give the Gateway the same Recorder, and call [Firewall.RunLog]. Detach keeps a
	// sandbox's log, so the host must remove it.
	ConnectionLog *connlog.Recorder
	// LogGroup is the nflog group for ConnectionLog, which nothing else in the
	// network namespace may use. About 30,000 events can wait there. Zero means 3627.
	LogGroup uint16
	// MaxLogEventsPerSecond limits each sandbox's allowed events and, separately, its
	// denied ones. The log counts the excess as dropped. Zero means 1,000.
	MaxLogEventsPerSecond int

	// The limits below hold for each sandbox, and cover its traffic to the Gateway
	// too. Write -1 for no limit. Each rate allows a burst of one second's worth.

	// MaxFlows limits the tracked flows that a sandbox has started. A flow over the
	// limit is refused. A UDP flow counts until the kernel forgets it, which by
	// default takes 30 to 120 seconds. A limit above 256 is counted in parts, to keep
	// new flows fast, so refusals can begin about a fifth below it. Zero means 16,384.
	MaxFlows int
	// MaxFlowsPerSecond limits the flows that a sandbox starts or tries to start.
	// The first packet of a flow over the limit is dropped, so TCP tries again.
	// Zero means 20,000.
	MaxFlowsPerSecond int
	// MaxDNSQueriesPerSecond limits the packets that a sandbox sends to port 53 of
	// any address. A query over TCP takes several. The excess is dropped. Zero means 500.
	MaxDNSQueriesPerSecond int
	// MaxBytesPerSecond limits what a sandbox sends and, separately, what it
	// receives, including traffic with the host. The excess is dropped. Zero means 16 GiB.
	MaxBytesPerSecond int64
}

// Gateway takes the traffic that the kernel redirects, and knows a sandbox by its
// source address. An *egress.Gateway is one. The Firewall calls its methods one
// at a time, so they must not block.
type Gateway interface {
	// Profile returns what the gateway enforces. With [network.FeatureDNSFilter],
	// queries to a policy's DNS servers go to the gateway.
	Profile() network.Profile
	// Attach adds a sandbox, closed. Repeating it changes nothing.
	Attach(id string, addrs []netip.Addr) error
	// Apply puts a policy in force, unless a later generation is. Nil denies all.
	Apply(id string, generation int64, p *network.Policy) error
	// Detach forgets a sandbox, if it is attached, and ends its connections.
	Detach(id string)
}

// Sandbox says where a sandbox is, and what it may reach.
type Sandbox struct {
	// ID names it in other calls. It never enters a rule.
	ID string
	// Interface is the host's end of its link, such as a TAP or a veth. The host
	// must route for it: Attach and Apply fail while it is a port of a bridge.
	Interface string
	// Addrs are the addresses that it sends from, as they arrive at Interface.
	Addrs []netip.Addr

	// Generation and Policy are as for [Firewall.Apply]. Without them the
	// sandbox is closed until its first policy.
	Generation int64
	Policy     *network.Policy
}

// The features that a plan has rules for. A policy that needs another is refused.
const (
	kernelFeatures     = network.FeatureIPv6 | network.FeatureDNSServers
	redirectedFeatures = network.FeatureNames | network.FeatureWildcards | network.FeatureRules |
		network.FeaturePlaceholders | network.FeatureProxy | network.FeatureNamePorts | network.FeatureRequests

	// These stay in the kernel, and are off until an option turns them on.
	kernelExtensions = network.FeaturePorts
)

const (
	maxInterfaceName = 15
	maxTableName     = 64

	// The kernel's arithmetic for a rate overflows or loses precision above these.
	maxCount          = 100_000_000
	maxBytesPerSecond = 18_000_000_000
)

func (o Options) withDefaults() (Options, error) {
	o.Table = cmp.Or(o.Table, "e2bnet")
	o.LogGroup, o.MaxLogEventsPerSecond = cmp.Or(o.LogGroup, 3627), cmp.Or(o.MaxLogEventsPerSecond, 1000)
	o.MaxFlows, o.MaxFlowsPerSecond = cmp.Or(o.MaxFlows, 16_384), cmp.Or(o.MaxFlowsPerSecond, 20_000)
	o.MaxDNSQueriesPerSecond, o.MaxBytesPerSecond = cmp.Or(o.MaxDNSQueriesPerSecond, 500), cmp.Or(o.MaxBytesPerSecond, 16<<30)
	o.InboundSources, o.GatewayRanges = slices.Clone(o.InboundSources), slices.Clone(o.GatewayRanges)
	filtersDNS := o.Gateway != nil && o.Gateway.Profile().Features&network.FeatureDNSFilter != 0
	switch {
	case o.AttachedOnly && o.InterfacePrefix != "":
		return o, fmt.Errorf("Options.AttachedOnly is set, and InterfacePrefix is %s; give only one of them", quote.Short(o.InterfacePrefix))
	case !o.AttachedOnly && !isName(o.InterfacePrefix, maxInterfaceName-1):
		return o, fmt.Errorf(`Options.InterfacePrefix is %s; set AttachedOnly, or give the start of the sandboxes' interface names, such as "sbx": %s`,
			quote.Short(o.InterfacePrefix), nameRule(maxInterfaceName-1))
	case !isName(o.Table, maxTableName):
		return o, fmt.Errorf("Options.Table is %s; give %s", quote.Short(o.Table), nameRule(maxTableName))
	case o.Gateway != nil && o.GatewayPort == 0:
		return o, errors.New("Options.GatewayPort is 0; give the port that the Gateway serves")
	case o.Gateway == nil && (o.GatewayPort != 0 || o.DNSPort != 0 || len(o.GatewayRanges) > 0):
		return o, errors.New("Options.Gateway is nil, but GatewayPort, DNSPort or GatewayRanges is set; give a Gateway, or none of those")
	case o.GatewayOnly && !filtersDNS:
		return o, errors.New("Options.GatewayOnly is set; give a Gateway that filters DNS")
	case filtersDNS && o.DNSPort == 0:
		return o, errors.New("Options.DNSPort is 0, so queries would bypass the Gateway's filter; give the UDP port on which you run its ServeDNS, or use node.Start")
	case !filtersDNS && o.DNSPort != 0:
		return o, fmt.Errorf("Options.DNSPort is %d, but the Gateway does not filter DNS; turn its filter on, or give no port", o.DNSPort)
	case o.Extensions&^kernelExtensions != 0:
		return o, fmt.Errorf("Options.Extensions has %v; give only FeaturePorts, and turn other extensions on in the Gateway", o.Extensions&^kernelExtensions)
	case o.Gateway != nil && o.Extensions != 0 && o.Extensions&^o.Gateway.Profile().Features != 0:
		return o, fmt.Errorf("Options.Extensions has %v, which the Gateway's Profile lacks; turn that on in the Gateway", o.Extensions)
	case o.MaxLogEventsPerSecond < 0 || o.MaxLogEventsPerSecond > maxCount:
		return o, fmt.Errorf("Options.MaxLogEventsPerSecond is %d; give a number from 1 to %d, or 0 for the default", o.MaxLogEventsPerSecond, maxCount)
	}
	return o, errors.Join(
		checkRanges("InboundSources", o.InboundSources),
		checkRanges("GatewayRanges", o.GatewayRanges),
		checkLimit("MaxFlows", int64(o.MaxFlows), maxCount),
		checkLimit("MaxFlowsPerSecond", int64(o.MaxFlowsPerSecond), maxCount),
		checkLimit("MaxDNSQueriesPerSecond", int64(o.MaxDNSQueriesPerSecond), maxCount),
		checkLimit("MaxBytesPerSecond", o.MaxBytesPerSecond, maxBytesPerSecond),
	)
}

func checkRanges(name string, ranges []netip.Prefix) error {
	for i, r := range ranges {
		if !r.IsValid() || r.Addr().Is4In6() {
			return fmt.Errorf("%s[%d] is %v; give an IPv4 or IPv6 range, such as 10.0.0.0/24", "Options."+name, i, r)
		}
	}
	return nil
}

func checkLimit(name string, value, most int64) error {
	if value < -1 || value > most {
		return fmt.Errorf("%s is %d; give a number from 1 to %d, 0 for the default, or -1 for no limit", "Options."+name, value, most)
	}
	return nil
}

// checked returns sb with its addresses in one spelling and order.
func (o Options) checked(sb Sandbox) (Sandbox, error) {
	switch {
	case sb.ID == "":
		return sb, errors.New("Sandbox.ID is empty; give the sandbox's")
	case !isName(sb.Interface, maxInterfaceName):
		return sb, fmt.Errorf("Sandbox.Interface is %s; give %s", quote.Short(sb.Interface), nameRule(maxInterfaceName))
	case !strings.HasPrefix(sb.Interface, o.InterfacePrefix):
		return sb, fmt.Errorf("Sandbox.Interface is %q; give one that begins with the InterfacePrefix, %q", sb.Interface, o.InterfacePrefix)
	case len(sb.Addrs) == 0:
		return sb, errors.New("Sandbox.Addrs is empty; give the addresses that the sandbox sends from")
	}
	addrs := make([]netip.Addr, len(sb.Addrs))
	for i, addr := range sb.Addrs {
		addrs[i] = addr.Unmap().WithZone("")
		if !addrs[i].IsGlobalUnicast() && (!addrs[i].Is4() || !addrs[i].IsLinkLocalUnicast()) {
			return sb, fmt.Errorf("Sandbox.Addrs[%d] is %v; give an address that the host can route to the sandbox", i, addrs[i])
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	sb.Addrs = slices.Compact(addrs)
	return sb, o.checkPolicy(sb.Policy)
}

// checkPolicy refuses a policy that would be only partly enforced.
func (o Options) checkPolicy(p *network.Policy) error {
	enforced := kernelFeatures | o.Extensions
	if o.Gateway != nil {
		enforced |= o.Gateway.Profile().Features & (redirectedFeatures | kernelExtensions)
	}
	if o.DNSPort != 0 {
		enforced |= network.FeatureDNSFilter
	}
	switch missing := p.Needs() &^ enforced; {
	case missing == 0:
		return nil
	case o.Gateway == nil && missing&^kernelExtensions == 0:
		return fmt.Errorf("the policy needs %v; set Options.Extensions, or compile with Firewall.Profile", missing)
	case o.Gateway == nil:
		return fmt.Errorf("the policy needs %v; set Options.Gateway, or compile with Firewall.Profile", missing)
	default:
		return fmt.Errorf("the policy needs %v, which the Firewall and its Gateway do not enforce; compile with Firewall.Profile", missing)
	}
}

// isName reports whether nft reads all of text as one word.
func isName(text string, limit int) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	return text != "" && len(text) <= limit && strings.Contains(letters, text[:1]) &&
		strings.Trim(text, letters+"0123456789_.-") == ""
}

func nameRule(limit int) string {
	return fmt.Sprintf(`a letter, then letters, digits, "_", "." or "-", at most %d in all`, limit)
}
