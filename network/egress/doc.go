// Package egress is the gateway for the traffic that addresses alone cannot
// decide. The kernel redirects a sandbox's connections to it, and it enforces
// the rest of the sandbox's [network.Policy]:
//
//   - allowed names, by TLS server name on port 443 and HTTP Host on port 80;
//   - header rules, for which it ends TLS with the host's CA;
//   - the tenant's SOCKS5 proxy;
//   - a filter on DNS queries, if the host turns it on.
//
// Package nftables sets up the redirect. Behind another kind of redirect, set
// [Options.Identify].
package egress
