package egress_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// The benchmarks send the same TLS hello from a guest's namespace to a server in
// another, along four paths: forwarded by the kernel, or redirected to the gateway,
// to HAProxy or to a bare relay in Go. Each proxy is a process of its own that reads the
// name, checks it and dials the server; neither makes a DNS query. A round takes
// each path in turn, and a figure is the median of the rounds.

const (
	benchName   = "svc.example.org"
	benchServer = "203.0.113.1"
	gatewayPort = "15001"
	haproxyPort = "15002"
	relayPort   = "15003"

	// What a client asks of the server, in the byte after its hello.
	askReply, askDownload, askUpload = 'r', 'd', 'u'
	bulkBytes                        = 256 << 20
)

const haproxyConfig = `
global
	maxconn 4096
defaults
	mode tcp
	option splice-request
	option splice-response
	timeout connect 30s
	timeout client 5m
	timeout server 5m
frontend guests
	bind :` + haproxyPort + `
	tcp-request inspect-delay 10s
	tcp-request content accept if { req.ssl_sni -i ` + benchName + ` }
	tcp-request content reject
	default_backend allowed
backend allowed
	server only ` + benchServer + `:443
`

func init() { roles["gateway"] = runBenchGateway }

type fixedResolver []netip.Addr

func (r fixedResolver) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return r, nil
}

func runBenchGateway(args []string) error {
	return serveBenchGateway(args[0], egress.Options{}, only(benchName))
}

// serveBenchGateway serves one guest, whose policy is the body of an update.
func serveBenchGateway(guest string, options egress.Options, body string) error {
	options.Resolver = fixedResolver{netip.MustParseAddr(benchServer)}
	options.MaxConnections, options.MaxNodeConnections = 4096, 8192
	gateway, err := egress.New(options)
	var update network.Egress
	if err := errors.Join(err, json.Unmarshal([]byte(body), &update)); err != nil {
		return err
	}
	policy, err := gateway.Profile().Compile(network.Config{Egress: update})
	config := net.ListenConfig{KeepAlive: -1} // as the manual advises
	config.SetMultipathTCP(false)
	listener, listenErr := config.Listen(context.Background(), "tcp", ":"+gatewayPort)
	if err := errors.Join(err, listenErr,
		gateway.Attach("guest", []netip.Addr{netip.MustParseAddr(guest)}), gateway.Apply("guest", 1, policy)); err != nil {
		return err
	}
	return gateway.Serve(listener)
}

// path is one way to the server.
type path struct {
	name    string
	address string
	pid     int // of the proxy, if there is one
}

type bench struct {
	*testing.B
	guest   netns.Namespace
	source  netip.Addr // of the guest
	hello   []byte
	paths   []path
	samples map[string][]float64 // by unit
}

// newBench returns paths that pass TLS through.
func newBench(b *testing.B) *bench {
	x := newBenchNetwork(b, (*bench).serve)
	x.startProxies(haproxyConfig, "gateway")
	x.paths = append(x.paths, path{"relay", "203.0.113.4:443", x.start(roleCommand(b, "relay"))})
	x.awaitPaths(x.exchange)
	return x
}

func newBenchNetwork(b *testing.B, serve func(*bench, net.Conn)) *bench {
	netnstest.Require(b, "haproxy")
	in, link := netnstest.Internet(b), netnstest.Guest(b, 0)
	x := &bench{B: b, guest: link.Peer, source: link.PeerAddrs()[0], hello: clientHello(b, benchName), samples: map[string][]float64{}}
	require.NoError(b, in.ServeTCP(benchServer+":443", func(conn net.Conn) { serve(x, conn) }))
	redirect(b, "ip daddr 203.0.113.2 tcp dport 443 redirect to :"+gatewayPort, "ip daddr 203.0.113.3 tcp dport 443 redirect to :"+haproxyPort,
		"ip daddr 203.0.113.4 tcp dport 443 redirect to :"+relayPort)
	// Or each round would find fewer free ports than the last.
	for _, ns := range []netns.Namespace{netns.Host, in.Namespace, x.guest} {
		require.NoError(b, ns.Sysctl("ipv4/tcp_max_tw_buckets", "0"))
	}
	require.NoError(b, netns.Host.Sysctl("netfilter/nf_conntrack_tcp_timeout_time_wait", "0"))
	return x
}

// startProxies gives the gateway's role the guest's address, and then args.
func (x *bench) startProxies(haproxyConfig, role string, args ...string) {
	haproxy, err := netns.LookPath("haproxy")
	require.NoError(x, err)
	config := filepath.Join(x.TempDir(), "haproxy.cfg")
	require.NoError(x, os.WriteFile(config, []byte(haproxyConfig), 0o600))
	x.paths = []path{
		{name: "direct", address: benchServer + ":443"},
		{"gateway", "203.0.113.2:443", x.start(roleCommand(x.B, role, append([]string{x.source.String()}, args...)...))},
		{"haproxy", "203.0.113.3:443", x.start(exec.Command(haproxy, "-db", "-f", config))},
	}
}

func (x *bench) awaitPaths(try func(path) error) {
	for _, p := range x.paths {
		require.EventuallyWithT(x, func(c *assert.CollectT) { assert.NoError(c, x.inGuest(1, func() error { return try(p) })) },
			netnstest.Patience, 10*time.Millisecond, "nothing passes by %s", p.name)
	}
}

func (x *bench) start(cmd *exec.Cmd) (pid int) {
	cmd.Stderr = os.Stderr
	require.NoError(x, cmd.Start())
	x.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd.Process.Pid
}

func (x *bench) serve(conn net.Conn) {
	request := make([]byte, len(x.hello)+1)
	if _, err := io.ReadFull(conn, request); err != nil {
		return
	}
	switch request[len(x.hello)] {
	case askDownload:
		_ = pour(conn)
	case askUpload:
		if drain(conn) != nil {
			return
		}
	}
	_, _ = conn.Write([]byte{0})
	_, _ = conn.Read(request) // until the client closes
}

func pour(to io.Writer) (err error) {
	chunk := make([]byte, 256<<10)
	for left := bulkBytes; left > 0 && err == nil; left -= len(chunk) {
		_, err = to.Write(chunk)
	}
	return err
}

func drain(from io.Reader) (err error) {
	chunk := make([]byte, 256<<10)
	for left := bulkBytes; left > 0 && err == nil; left -= len(chunk) {
		_, err = io.ReadFull(from, chunk)
	}
	return err
}

// inGuest runs copies of work at once, each on a thread in the guest's namespace.
func (x *bench) inGuest(copies int, work func() error) error {
	errs := make([]error, copies)
	var group sync.WaitGroup
	for i := range errs {
		group.Go(func() { errs[i] = x.guest.Do(work) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// ask returns a connection on which the server has done what was asked. The
// socket blocks, which costs the client least and so hides least of a proxy's cost.
func (x *bench) ask(p path, what byte) (*os.File, error) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	conn, to := os.NewFile(uintptr(fd), p.name), netip.MustParseAddrPort(p.address)
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Connect(fd, &syscall.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
	}
	if err == nil {
		_, err = conn.Write(append(slices.Clip(x.hello), what))
	}
	if err == nil && what == askDownload {
		err = drain(conn)
	}
	if err == nil && what == askUpload {
		err = pour(conn)
	}
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (x *bench) exchange(p path) error { return x.complete(p, askReply) }

func (x *bench) complete(p path, what byte) error {
	conn, err := x.ask(p, what)
	if err != nil {
		return err
	}
	return conn.Close()
}

// compare times work, which does so many units, along each path.
func (x *bench) compare(units float64, unit string, work func(path) error) {
	for round := 0; x.Loop(); round++ {
		rates := map[string]float64{}
		for i := range x.paths {
			p := x.paths[(round+i)%len(x.paths)]
			busy, wakeUps, began := x.schedStat(p, busyField), x.schedStat(p, wakeUpsField), time.Now()
			require.NoError(x, work(p))
			rates[p.name] = units / time.Since(began).Seconds()
			x.sample(p.name+"-"+unit+"/s", rates[p.name])
			if p.pid != 0 {
				x.sample(p.name+"-cpu-µs/"+unit, float64(x.schedStat(p, busyField)-busy)/1e3/units)
				x.sample(p.name+"-wakeups/"+unit, float64(x.schedStat(p, wakeUpsField)-wakeUps)/units)
			}
		}
		x.sample("gateway/haproxy", rates["gateway"]/rates["haproxy"])
		x.sample("gateway/direct", rates["gateway"]/rates["direct"])
	}
	x.report()
}

func (x *bench) sample(unit string, value float64) { x.samples[unit] = append(x.samples[unit], value) }

func (x *bench) report() {
	x.ReportMetric(0, "ns/op")
	for unit, values := range x.samples {
		slices.Sort(values)
		x.ReportMetric(values[len(values)/2], unit)
	}
}

// The fields of schedstat: nanoseconds of processor time, and times that a thread was run.
const busyField, wakeUpsField = 0, 2

// schedStat sums a field over a proxy's threads.
func (x *bench) schedStat(p path, field int) (total int) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.pid))
	for _, thread := range threads {
		total += x.number(thread, field)
	}
	return total
}

func (x *bench) number(file string, field int) int {
	text, err := os.ReadFile(file)
	require.NoError(x, err)
	n, err := strconv.Atoi(strings.Fields(string(text))[field])
	require.NoError(x, err)
	return n
}

func BenchmarkBulk(b *testing.B) {
	for _, direction := range []struct {
		name string
		ask  byte
	}{{"download", askDownload}, {"upload", askUpload}} {
		b.Run(direction.name, func(b *testing.B) {
			x := newBench(b)
			x.compare(bulkBytes/1e6, "MB", func(p path) error {
				return x.inGuest(1, func() error { return x.complete(p, direction.ask) })
			})
		})
	}
}

func BenchmarkNewConnections(b *testing.B) {
	const perRound = 800
	for _, clients := range []int{1, 16} {
		b.Run(fmt.Sprint("clients=", clients), func(b *testing.B) {
			x := newBench(b)
			x.compare(perRound, "conn", func(p path) error {
				return x.inGuest(clients, func() (err error) {
					for i := 0; i < perRound/clients && err == nil; i++ {
						err = x.exchange(p)
					}
					return err
				})
			})
		})
	}
}

// BenchmarkIdleConnections gives the growth of each proxy's resident memory and
// descriptors. It measures once, as a process keeps the memory that it has grown to.
func BenchmarkIdleConnections(b *testing.B) {
	const count = 4000
	x := newBench(b)
	for _, p := range x.paths[1:3] {
		memory := func() int { return x.number(fmt.Sprintf("/proc/%d/statm", p.pid), 1) * os.Getpagesize() }
		bytesBefore, descriptorsBefore := memory(), descriptors(b, p.pid)
		require.NoError(b, x.inGuest(1, func() error {
			for range count {
				conn, err := x.ask(p, askReply)
				if err != nil {
					return err
				}
				b.Cleanup(func() { _ = conn.Close() })
			}
			return nil
		}))
		x.sample(p.name+"-B/conn", float64(memory()-bytesBefore)/count)
		x.sample(p.name+"-fds/conn", float64(descriptors(b, p.pid)-descriptorsBefore)/count)
	}
	x.report()
}

func roleCommand(b testing.TB, role string, args ...string) *exec.Cmd {
	program, err := os.Executable()
	require.NoError(b, err)
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return cmd
}

func init() { roles["relay"] = runBareRelay }

// runBareRelay is the least that a Go program can do: it reads once, dials, and copies.
func runBareRelay([]string) error {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", ":"+relayPort)
	for err == nil {
		var guest net.Conn
		if guest, err = listener.Accept(); err == nil {
			go relayBare(guest.(*net.TCPConn))
		}
	}
	return err
}

func relayBare(guest *net.TCPConn) {
	defer guest.Close()
	hello := make([]byte, 2048)
	n, _ := guest.Read(hello)
	server, err := (&net.Dialer{KeepAlive: -1}).Dial("tcp", benchServer+":443")
	if err != nil {
		return
	}
	defer server.Close()
	_, _ = server.Write(hello[:n])
	go func() { _, _ = io.Copy(guest, server) }()
	_, _ = io.Copy(server, guest)
}
