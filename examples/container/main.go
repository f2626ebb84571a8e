// Container serves E2B's API over runc containers, and confines each with package
// node. All of its networking is in network.go.
//
// It needs root, runc and ip. It turns on forwarding and adds the nftables table
// "inet e2bnet". Each container sees the machine's /usr, read-only.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/examples/internal/nodeflags"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network/node"
	"github.com/e2bnet/e2bnet/sandbox"
)

func main() {
	var flags serve.Flags
	var options node.Options
	var dns netip.Addr
	flags.Register()
	flag.TextVar(&dns, "default-dns", netip.MustParseAddr("8.8.8.8"), "the `address` of the DNS server for sandboxes with no dnsServers")
	nodeflags.Register(flag.CommandLine, &options)
	serve.Main("Serves E2B's API over runc containers, and enforces their networks.", func(ctx context.Context) (err error) {
		server, err := serve.New(flags)
		if err != nil {
			return err
		}
		c := &containers{}
		if c.node, err = startNode(ctx, options, dns); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, c.node.Close()) }()
		if c.dir, err = os.MkdirTemp("", "e2bnet-containers"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, c.stopAll(context.WithoutCancel(ctx))) }()

		server.Logs = c.node
		_, err = server.API(apikey.NewMemoryStore(), serve.OwnedByKey, sandbox.Options{
			Store: sandbox.NewMemoryStore(), Runtime: c, Profile: c.node.Profile(),
		})
		if err != nil {
			return err
		}
		server.Announce(fmt.Sprintf("Run a command in a sandbox with: runc --root %s exec SANDBOX_ID curl https://api.example.com", c.runcRoot()))
		return server.Run(ctx)
	})
}
