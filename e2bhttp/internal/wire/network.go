package wire

import (
	"maps"
	"reflect"

	"github.com/e2bnet/e2bnet/network"
)

// Network is the "network" object of a request or response. It embeds the types
// of package network, so a field added there needs no change here.
type Network struct {
	network.Egress
	network.Ingress
}

// NetworkInfo is the network part of a response.
type NetworkInfo struct {
	AllowInternetAccess *bool    `json:"allowInternetAccess,omitzero"`
	Network             *Network `json:"network,omitzero"`
}

// NewNetworkInfo returns c without the proxy password, and without the fields that
// are only stored. A rule's header values are hidden unless shows returns true for
// it. NewNetworkInfo does not change c, but the result shares memory with c.
func NewNetworkInfo(c network.Config, shows func(network.Rule) bool) NetworkInfo {
	info, n := NetworkInfo{AllowInternetAccess: c.AllowInternetAccess}, &Network{c.Egress, c.Ingress}
	n.TokenSalt = ""
	if n.Proxy != nil {
		proxy := *n.Proxy
		proxy.Password = network.Secret{}
		n.Proxy = &proxy
	}
	n.Rules = maps.Clone(n.Rules)
	for key, rules := range n.Rules {
		n.Rules[key] = make([]network.Rule, len(rules))
		for i, rule := range rules {
			if rule.Transform != nil && !shows(rule) {
				rule.Transform = hidden(*rule.Transform)
			}
			rule.Restricted, rule.Author = false, ""
			n.Rules[key][i] = rule
		}
	}
	if !reflect.ValueOf(n).Elem().IsZero() {
		info.Network = n
	}
	return info
}

// AllRules is for a caller of NewNetworkInfo that hides nothing.
func AllRules(network.Rule) bool { return true }

func hidden(t network.Transform) *network.Transform {
	t.Headers = maps.Clone(t.Headers)
	for name := range t.Headers {
		t.Headers[name] = network.NewSecret(network.Redacted)
	}
	return &t
}

// Config is the inverse of NewNetworkInfo.
func (n NetworkInfo) Config() network.Config {
	c := network.Config{AllowInternetAccess: n.AllowInternetAccess}
	if n.Network != nil {
		c.Egress, c.Ingress = n.Network.Egress, n.Network.Ingress
	}
	return c
}
