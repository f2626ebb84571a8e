package wire

import (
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

// NewNetworkInfo returns c without the proxy password. It does not change c,
// but the result shares memory with c.
func NewNetworkInfo(c network.Config) NetworkInfo {
	info, n := NetworkInfo{AllowInternetAccess: c.AllowInternetAccess}, &Network{c.Egress, c.Ingress}
	n.TokenSalt = ""
	if n.Proxy != nil {
		proxy := *n.Proxy
		proxy.Password = network.Secret{}
		n.Proxy = &proxy
	}
	if !reflect.ValueOf(n).Elem().IsZero() {
		info.Network = n
	}
	return info
}

// Config is the inverse of NewNetworkInfo.
func (n NetworkInfo) Config() network.Config {
	c := network.Config{AllowInternetAccess: n.AllowInternetAccess}
	if n.Network != nil {
		c.Egress, c.Ingress = n.Network.Egress, n.Network.Ingress
	}
	return c
}
