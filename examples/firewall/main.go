// Firewall serves E2B's API over sandboxes that are real network namespaces, and
// enforces every field of their networks. It needs Linux and ip.
//
// With -demo it needs no root and no internet, and changes nothing on the machine.
// Without, it acts as a node agent does: in the namespace that it is started in,
// it turns on forwarding and adds the nftables table "inet e2bnet".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"

	"github.com/e2bnet/e2bnet/examples/internal/nodeflags"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network/node"
)

// config is the command line.
type config struct {
	serve.Flags
	node    node.Options
	caOut   string
	ingress string
}

func main() {
	var c config
	c.Register()
	c.RegisterCeiling()
	demo := flag.Bool("demo", false, "build a small internet in namespaces of its own, try policies on it, and exit; other flags are ignored")
	nodeflags.Register(flag.CommandLine, &c.node)
	flag.Func("default-dns", "the IPv4 `address` of the DNS server that replaces 8.8.8.8 for sandboxes with no dnsServers; it may be private, and the flag may be repeated", c.addDefaultDNS)
	filterDNS := flag.Bool("filter-dns", true, "forward sandboxes' DNS queries only for allowed names")
	flag.StringVar(&c.caOut, "ca-out", "", "the `file` to write the certificate to that sandboxes must trust for header rules")
	flag.StringVar(&c.ingress, "ingress", "", "the `address` to serve sandbox URLs on, for the domain localhost (default: none)")

	serve.Main("Serves E2B's API over network namespaces, and enforces their networks.", func(ctx context.Context) error {
		switch {
		case runtime.GOOS != "linux":
			return errors.New("this example needs Linux; examples/server runs anywhere")
		case *demo:
			return runDemo(ctx, os.Stdout)
		}
		c.node.Gateway.UnfilteredDNS = !*filterDNS
		p, err := newPlatform(ctx, c)
		if err != nil {
			return err
		}
		notice := "Each sandbox is a network namespace. Enter one with: ip netns exec e2bnet-SANDBOX_ID sh"
		if p.ingress != nil {
			notice += fmt.Sprintf("\nIts ports are at http://PORT-SANDBOX_ID.%s:%d", domain, p.ingress.Addr().(*net.TCPAddr).Port)
		}
		p.server.Announce(notice)
		return p.run(ctx)
	})
}

// addDefaultDNS also accepts a comma-separated list, and the port 53 as -resolver has it.
func (c *config) addDefaultDNS(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimSpace(text), ":53"))
		switch addr = addr.Unmap(); {
		case addr.IsLoopback():
			return errors.New("a sandbox has its own loopback interface; write an address that sandboxes can reach, such as 10.0.0.53")
		case err != nil || !addr.Is4() || addr.IsUnspecified() || addr.IsMulticast():
			return errors.New("write the IPv4 address of a server on port 53, such as 10.0.0.53")
		}
		c.node.Profile.DefaultDNSServers = append(c.node.Profile.DefaultDNSServers, addr)
	}
	return nil
}
