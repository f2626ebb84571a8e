package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// runPolicy returns the policy that the flags of run describe.
func (c *console) runPolicy(o runOptions, profile network.Profile) (network.Config, *network.Policy, error) {
	var config network.Config
	if o.policy != "" {
		// A command has no inbound traffic, so a create's settings for it do not matter.
		withIngress := profile
		withIngress.Features |= network.FeaturePrivateIngress | network.FeatureMaskHost | network.FeatureHTTPSPorts
		_, file, err := c.compile(o.policy, withIngress)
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
		alone := network.Egress{AllowOut: []string{entry}, DenyOut: []string{network.AllTraffic}}
		if errors.As(profile.Validate(network.Config{Egress: alone}), &invalid) {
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

// checkWritable fails before a long command runs, and leaves the file as it was.
func checkWritable(path string) error {
	if path == "" || path == "-" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		defer os.Remove(path)
	} else if errors.Is(err, fs.ErrExist) {
		file, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return fmt.Errorf("-learn: %w; name a file that you can write", err)
	}
	return file.Close()
}

// writeLearned writes the body of an update that allows just what a log reached.
func (c *console) writeLearned(path string, log connlog.Log, profile network.Profile, config network.Config) error {
	suggestion := connlog.Suggest(log, connlog.SuggestOptions{Profile: profile, Config: config, Portable: true})
	learned := network.Egress{AllowOut: suggestion.AllowOut, DenyOut: []string{network.AllTraffic}}
	body, err := json.MarshalIndent(map[string][]string{"allowOut": learned.AllowOut, "denyOut": learned.DenyOut}, "", "  ")
	if err != nil {
		return err
	}
	if body = append(body, '\n'); path == "-" {
		_, err = c.out.Write(body)
	} else {
		err = os.WriteFile(path, body, 0o666)
	}
	if err != nil {
		return fmt.Errorf("-learn: %w", err)
	}
	fmt.Fprintf(c.errOut, "netcheck: wrote %q; entries in allowOut: %d. Read them before you use the policy.\n", path, len(learned.AllowOut))
	if suggestion.Incomplete {
		fmt.Fprintln(c.errOut, "netcheck: the command reached more destinations than the policy lists")
	}
	if network.E2B().Validate(network.Config{Egress: learned}) != nil {
		fmt.Fprintln(c.errOut, "netcheck: the command used ports other than 80 and 443, so the policy has entries that E2B's cloud does not accept")
	}
	return nil
}
