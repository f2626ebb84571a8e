// Firewall serves E2B's API over sandboxes that are real network namespaces, and
// enforces every field of their networks. It needs Linux and ip.
//
// With -demo it needs no root and no internet, and changes nothing on the machine.
// Without, it acts as a node agent does: in the namespace that it is started in,
// it turns on forwarding and adds the nftables table "inet e2bnet".
package main

import (
	"context"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network/egress"
)

// config is the command line.
type config struct {
	serve.Flags
	gateway    egress.Options
	defaultDNS []netip.Addr
	caOut      string
	ingress    string
}

func main() {
	var c config
	c.Register()
	c.RegisterCeiling()
	demo := flag.Bool("demo", false, "build a small internet in namespaces of its own, try policies on it, and exit; other flags are ignored")
	flag.Func("resolver", "the DNS server, `HOST:PORT`, that the gateway resolves names with (default: the system's)", c.setResolver)
	flag.Func("default-dns", "the IPv4 `address` of the DNS server that replaces 8.8.8.8 for sandboxes with no dnsServers; it may be private, and the flag may be repeated", c.addDefaultDNS)
	filterDNS := flag.Bool("filter-dns", true, "forward sandboxes' DNS queries only for allowed names")
	flag.StringVar(&c.caOut, "ca-out", "", "the `file` to write the certificate to that sandboxes must trust for header rules")
	flag.Func("upstream-ca", "a PEM `file` of extra roots for the servers that header rules name", c.addUpstreamRoots)
	flag.StringVar(&c.ingress, "ingress", "", "the `address` to serve sandbox URLs on, for the domain localhost (default: none)")

	serve.Main("Serves E2B's API over network namespaces, and enforces their networks.", func(ctx context.Context) error {
		switch {
		case runtime.GOOS != "linux":
			return errors.New("this example needs Linux; examples/server runs anywhere")
		case *demo:
			return runDemo(ctx, os.Stdout)
		}
		c.gateway.UnfilteredDNS = !*filterDNS
		n, err := newNode(ctx, c)
		if err != nil {
			return err
		}
		notice := "Each sandbox is a network namespace. Enter one with: ip netns exec e2bnet-SANDBOX_ID sh"
		if n.ingress != nil {
			notice += fmt.Sprintf("\nIts ports are at http://PORT-SANDBOX_ID.%s:%d", domain, n.ingress.Addr().(*net.TCPAddr).Port)
		}
		n.server.Announce(notice)
		return n.run(ctx)
	})
}

func (c *config) setResolver(address string) error {
	address = strings.TrimSpace(address)
	host, port, _ := net.SplitHostPort(address)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" {
		return errors.New("write a host and a port, such as 198.51.100.53:53")
	}
	c.gateway.Resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, protocol, address)
	}}
	return nil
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
		c.defaultDNS = append(c.defaultDNS, addr)
	}
	return nil
}

func (c *config) addUpstreamRoots(file string) error {
	roots, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if c.gateway.UpstreamRoots == nil {
		if c.gateway.UpstreamRoots, err = x509.SystemCertPool(); err != nil {
			return err
		}
	}
	if !c.gateway.UpstreamRoots.AppendCertsFromPEM([]byte(strings.TrimPrefix(string(roots), "\ufeff"))) {
		return errors.New(`it holds no certificate; give a file with "-----BEGIN CERTIFICATE-----"`)
	}
	return nil
}
