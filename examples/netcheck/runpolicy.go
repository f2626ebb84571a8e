package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/network"
)

// runPolicy returns the policy that the flags of run describe.
func (c *console) runPolicy(o runOptions, profile network.Profile) (network.Config, *network.Policy, error) {
	var config network.Config
	if o.policy != "" {
		read := policyfile.ReadClosed
		if o.learn != "" {
			read = policyfile.Read
		}
		_, file, err := c.compile(read, o.policy, withIngress(profile))
		if errors.Is(err, errNo) {
			err = exitStatus(2) // 1 could be the command's status
		}
		if err != nil {
			return config, nil, err
		}
		config.AllowInternetAccess, config.Egress = file.Config.AllowInternetAccess, file.Config.Egress
	}
	egress := &config.Egress
	if o.learn != "" && (len(o.allow)+len(egress.DenyOut) > 0 || config.AllowInternetAccess != nil && !*config.AllowInternetAccess) {
		return config, nil, errors.New("-learn allows every public destination, so it cannot be used with -allow, or with a -policy that denies something; remove one of them")
	}
	for _, entry := range o.allow {
		var invalid *network.ValidationError
		if errors.As(profile.Validate(allowing(entry)), &invalid) {
			return config, nil, errors.New("-allow: " + invalid.Problems[0].Message)
		}
	}
	egress.AllowOut = slices.Concat(egress.AllowOut, o.allow)
	if (len(o.allow) > 0 || o.policy == "" && o.learn == "") && !slices.Contains(egress.DenyOut, network.AllTraffic) {
		egress.DenyOut = append(egress.DenyOut, network.AllTraffic)
	}
	for _, warning := range profile.Warnings(config) {
		fmt.Fprintln(c.errOut, "netcheck: warning:", warning)
	}
	if egress.DNSServers == nil {
		egress.DNSServers = []string{} // the proxy looks names up, so the default server can stay closed
	}
	policy, err := profile.Compile(config)
	return config, policy, err
}

// withIngress accepts a create's settings for inbound traffic, which do not matter to a command.
func withIngress(profile network.Profile) network.Profile {
	profile.Features |= network.FeaturePrivateIngress | network.FeatureMaskHost | network.FeatureHTTPSPorts
	return profile
}

func allowing(entries ...string) network.Config {
	return network.Config{Egress: network.Egress{AllowOut: entries, DenyOut: []string{network.AllTraffic}}}
}

// resolverAt returns the system's resolver if address is empty.
func resolverAt(address string) (*net.Resolver, error) {
	if address == "" {
		return net.DefaultResolver, nil
	}
	server := address
	if addr, err := netip.ParseAddr(address); err == nil {
		server = netip.AddrPortFrom(addr, 53).String()
	}
	if resolved, err := net.ResolveUDPAddr("udp", server); err == nil && resolved.IP != nil && resolved.Port != 0 {
		return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, protocol, resolved.String())
		}}, nil
	}
	return nil, fmt.Errorf("-resolver is %q; write a DNS server's address and port, such as 192.0.2.53:53", address)
}
