package egress_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// These benchmarks send CONNECT and a TLS hello through the forward proxy and through
// Squid. Both allow one name, know its address without a DNS query, and log nothing.
// Only the gateway reads the hello.

const squidPort = "15003"

const squidConfig = `
http_port ` + squidPort + `
acl allowed dstdomain -n ` + benchName + `
acl web port 80 443
acl secure port 443
acl tunnel method CONNECT
http_access deny tunnel !secure
http_access allow allowed web
http_access deny all
hosts_file %s
dns_nameservers 127.0.0.1
cache deny all
access_log none
cache_log /dev/null
pid_filename none
netdb_filename none
pinger_enable off
visible_hostname squid.test
shutdown_lifetime 0 seconds
`

func init() { roles["forward proxy"] = runBenchProxy }

func runBenchProxy([]string) error {
	gateway, err := egress.New(egress.Options{ProxyOnly: true, Resolver: fixedResolver{netip.MustParseAddr(benchServer)}})
	if err != nil {
		return err
	}
	policy, err := gateway.Profile().Compile(network.Config{Egress: network.Egress{AllowOut: []string{benchName}, DenyOut: []string{network.AllTraffic}}})
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	listener, listenErr := config.Listen(context.Background(), "tcp", ":"+gatewayPort)
	if err := errors.Join(err, listenErr, gateway.Attach(box, nil), gateway.Apply(box, 1, policy)); err != nil {
		return err
	}
	return gateway.ServeProxy(listener, egress.ProxyOptions{SandboxID: box})
}

func newTunnelBench(b *testing.B) *bench {
	netnstest.Require(b, "squid")
	x := newBenchNetwork(b, (*bench).serve)

	host := x.source.Prev().String()
	x.paths = []path{
		{"gateway", host + ":" + gatewayPort, x.start(roleCommand(b, "forward proxy"))},
		{"squid", host + ":" + squidPort, startSquid(b)},
	}
	x.awaitPaths(func(p path) error { return x.tunnel(p, askReply) })
	return x
}

// tunnel is complete, through a forward proxy.
func (x *bench) tunnel(p path, what byte) error {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	conn, to := os.NewFile(uintptr(fd), p.name), netip.MustParseAddrPort(p.address)
	defer conn.Close()
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Connect(fd, &syscall.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
	}
	if err == nil {
		_, err = conn.WriteString("CONNECT " + benchName + ":443 HTTP/1.1\r\nHost: " + benchName + ":443\r\n\r\n")
	}
	if err != nil {
		return err
	}
	var response [256]byte
	if n, err := conn.Read(response[:]); !bytes.HasPrefix(response[:n], []byte("HTTP/1.1 200 ")) {
		return errors.Join(err, fmt.Errorf("got %q", response[:n]))
	}
	_, err = conn.Write(append(slices.Clip(x.hello), what))
	if err == nil && what == askDownload {
		err = drain(conn)
	}
	if err == nil && what == askUpload {
		err = pour(conn)
	}
	if err == nil {
		_, err = io.ReadFull(conn, response[:1])
	}
	return err
}

// compareTunnels times clients that each open count tunnels, which together do so many units.
func compareTunnels(b *testing.B, clients, count int, what byte, units float64, unit string) {
	x := newTunnelBench(b)
	for round := 0; b.Loop(); round++ {
		rates := map[string]float64{}
		for i := range x.paths {
			p := x.paths[(round+i)%len(x.paths)]
			busy, began := x.schedStat(p, busyField), time.Now()
			require.NoError(b, x.inGuest(clients, func() (err error) {
				for i := 0; i < count && err == nil; i++ {
					err = x.tunnel(p, what)
				}
				return err
			}))
			rates[p.name] = units / time.Since(began).Seconds()
			x.sample(p.name+"-"+unit+"/s", rates[p.name])
			x.sample(p.name+"-cpu-µs/"+unit, float64(x.schedStat(p, busyField)-busy)/1e3/units)
		}
		x.sample("gateway/squid", rates["gateway"]/rates["squid"])
	}
	x.report()
}

func BenchmarkForwardProxy(b *testing.B) {
	const perRound = 800
	b.Run("download", func(b *testing.B) { compareTunnels(b, 1, 1, askDownload, bulkBytes/1e6, "MB") })
	b.Run("upload", func(b *testing.B) { compareTunnels(b, 1, 1, askUpload, bulkBytes/1e6, "MB") })
	for _, clients := range []int{1, 16} {
		b.Run(fmt.Sprint("tunnels,clients=", clients), func(b *testing.B) {
			compareTunnels(b, clients, perRound/clients, askReply, perRound, "tunnel")
		})
	}
}
