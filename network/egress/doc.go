// Package egress is a transparent proxy, called the gateway, for the parts of a
// [network.Policy] that a packet filter cannot enforce. The kernel redirects a
// sandbox's connections to the gateway, which enforces:
//
//   - allowed names, by TLS server name on port 443 and HTTP Host on port 80;
//   - header rules, for which it terminates TLS with the host's CA;
//   - the tenant's SOCKS5 proxy;
//   - a filter on DNS queries.
//
// It also leads sandboxes to the operator's own services ([Service]), and through a
// company's proxy ([HTTPProxy]).
//
// Package nftables sets up the redirect. Behind another kind of redirect, set
// [Options.Identify]. With no redirect, [Gateway.ServeProxy] enforces the same policy
// as an HTTP forward proxy, which needs no privilege.
package egress
