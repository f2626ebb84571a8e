// Package nodeflags has the flags that the examples which run a node share.
package nodeflags

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/network/node"
)

// Register adds -resolver, -upstream-ca and -service, which change o.
func Register(flags *flag.FlagSet, o *node.Options) {
	flags.Func("resolver", "the DNS server, `HOST:PORT`, that the gateway resolves names with (default: the system's)", func(address string) error {
		return SetResolver(o, address)
	})
	flags.Func("upstream-ca", "a `file` of extra roots for the servers whose TLS the gateway terminates", func(path string) error {
		return policyfile.AddRoots(&o.Gateway.UpstreamRoots, path)
	})
	flags.Func("service", "`NAME:PORT=ADDRESS:PORT` lets a sandbox that allows the name and port reach the address, which may be private; may be repeated", func(text string) error {
		service, err := egress.ParseService(text)
		if err == nil {
			o.Services = append(o.Services, service)
		}
		return err
	})
}

// SetResolver makes the gateway ask one DNS server.
func SetResolver(o *node.Options, address string) error {
	address = strings.TrimSpace(address)
	host, port, _ := net.SplitHostPort(address)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" {
		return errors.New("write a host and a port, such as 198.51.100.53:53")
	}
	o.Gateway.Resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, protocol, address)
	}}
	return nil
}

// WriteCA writes the file of -ca-out, unless path is empty.
func WriteCA(path string, n *node.Node) error {
	if path == "" {
		return nil
	}
	if err := os.WriteFile(path, n.CACert(), 0o644); err != nil {
		return fmt.Errorf("-ca-out: %w", err)
	}
	return nil
}
