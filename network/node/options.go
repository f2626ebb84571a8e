package node

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/nftables"
)

// Options configure a [Node].
type Options struct {
	// Firewall needs InterfacePrefix or AttachedOnly. Start sets its Gateway. A
	// GatewayPort of zero means 15001, and a DNSPort of zero 15053.
	Firewall nftables.Options
	// Gateway needs nothing. Start turns all of its Extensions on. A nil CA is made
	// by [egress.NewCA], kept in StateDir, and renewed. Its Logger gets the Node's
	// messages too.
	Gateway egress.Options
	// Profile has the operator's blocked ranges, resolvers and presets. Start sets
	// its Features to those that the Node enforces, and keeps those of ingress.
	Profile network.Profile
	// Services are the operator's own, which a policy can allow by name.
	Services []Service
	// StateDir keeps each Sandbox, its log and its DNS lookups for the next Start.
	// It holds header values and the CA's key as plain text, so give a folder of its
	// own under /run, which is in memory. Start creates it with mode 0700.
	//
	// Empty keeps nothing. After a restart, each sandbox is then closed until the
	// host attaches it again.
	StateDir string
}

// Service is a name and port that lead to an address which sandboxes cannot
// otherwise reach, such as a private one or the node's own.
type Service = egress.Service

// These are below the ephemeral range, so that no other program gets one by
// chance, and with it the redirected traffic, while the node is down.
const defaultGatewayPort, defaultDNSPort = 15001, 15053

const ingressFeatures = network.FeaturePrivateIngress | network.FeatureMaskHost | network.FeatureHTTPSPorts

func (o Options) withDefaults() (Options, error) {
	logs := cmp.Or(o.Gateway.ConnectionLog, o.Firewall.ConnectionLog, new(connlog.Recorder))
	switch {
	case o.Firewall.Gateway != nil:
		return o, errors.New("Options.Firewall.Gateway is set; leave it nil, and configure the gateway in Options.Gateway")
	case o.Gateway.ProxyOnly:
		return o, errors.New("Options.Gateway.ProxyOnly is set, but a Node redirects traffic; for a forward proxy, use package egress alone")
	case o.Firewall.ConnectionLog != nil && o.Firewall.ConnectionLog != logs:
		return o, errors.New("Options.Firewall and Options.Gateway have different ConnectionLogs; give one, or neither")
	}
	o.Gateway.ConnectionLog, o.Firewall.ConnectionLog = logs, logs
	o.Gateway.Logger = cmp.Or(o.Gateway.Logger, slog.Default())
	o.Gateway.Services = slices.Concat(o.Gateway.Services, o.Services)
	if len(o.Gateway.Services) > 0 || o.Gateway.HTTPProxy.ResolvesNames {
		o.Firewall.GatewayRanges = append(slices.Clip(o.Firewall.GatewayRanges), egress.StandInRange())
	}
	o.Gateway.Extensions |= network.FeaturePorts | network.FeatureRequests | network.FeaturePresets
	o.Firewall.GatewayPort = cmp.Or(o.Firewall.GatewayPort, defaultGatewayPort)
	if !o.Gateway.UnfilteredDNS {
		o.Gateway.Extensions |= network.FeatureNamePorts // only a lookup tells the name of such a connection
		o.Firewall.DNSPort = cmp.Or(o.Firewall.DNSPort, defaultDNSPort)
	}
	return o, nil
}
