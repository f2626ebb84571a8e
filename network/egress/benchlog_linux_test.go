package egress_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

func init() { roles["logging gateway"] = runLoggingGateway }

// runLoggingGateway takes the guest's address, a port, and "on" or "off".
func runLoggingGateway(args []string) error {
	options := egress.Options{Resolver: fixedResolver{netip.MustParseAddr(benchServer)}}
	if args[2] == "on" {
		options.ConnectionLog = new(connlog.Recorder)
	}
	gateway, err := egress.New(options)
	if err != nil {
		return err
	}
	policy, err := gateway.Profile().Compile(network.Config{Egress: network.Egress{AllowOut: []string{benchName}, DenyOut: []string{network.AllTraffic}}})
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	listener, listenErr := config.Listen(context.Background(), "tcp", ":"+args[1])
	if err := errors.Join(err, listenErr, gateway.Attach("guest", addrs(args[0])), gateway.Apply("guest", 1, policy)); err != nil {
		return err
	}
	return gateway.Serve(listener)
}

// BenchmarkConnectionLog compares new connections through two gateways, of which
// one keeps a log. Rounds are short, so that other load affects both alike.
func BenchmarkConnectionLog(b *testing.B) {
	const perRound = 160
	for _, clients := range []int{1, 16} {
		b.Run(fmt.Sprint("clients=", clients), func(b *testing.B) {
			x := newBenchNetwork(b, (*bench).serve)
			x.paths = []path{
				{"off", "203.0.113.2:443", x.start(roleCommand(b, "logging gateway", x.source.String(), gatewayPort, "off"))},
				{"on", "203.0.113.3:443", x.start(roleCommand(b, "logging gateway", x.source.String(), haproxyPort, "on"))},
			}
			x.awaitPaths(x.exchange)
			for round := 0; b.Loop(); round++ {
				rates := map[string]float64{}
				for i := range x.paths {
					p, began := x.paths[(round+i)%len(x.paths)], time.Now()
					require.NoError(b, x.inGuest(clients, func() (err error) {
						for i := 0; i < perRound/clients && err == nil; i++ {
							err = x.exchange(p)
						}
						return err
					}))
					rates[p.name] = perRound / time.Since(began).Seconds()
					x.sample(p.name+"-conn/s", rates[p.name])
				}
				x.sample("on/off", rates["on"]/rates["off"])
			}
			x.report()
		})
	}
}
