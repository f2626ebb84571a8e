package egress_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

const fewDescriptors = 4096

// Each sandbox of the small node is named after the address that it sends from.
var smallNodeGuests = []string{"127.0.0.2", "127.0.0.3", "127.0.0.4"}

func init() { roles["small node"] = runSmallNode }

// dialerTo takes every dial to one address.
type dialerTo string

func (d dialerTo) DialContext(ctx context.Context, protocol, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, protocol, string(d))
}

// runSmallNode prints the gateway's address. Then, for each sandbox ID that it reads,
// it uses a fifth of all descriptors, as a busy API would, and locks the sandbox down.
func runSmallNode(args []string) error {
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: fewDescriptors, Max: fewDescriptors}); err != nil {
		return err
	}
	gateway, err := egress.New(egress.Options{
		Dialer: dialerTo(args[0]),
		Identify: func(_ context.Context, conn net.Conn) (string, netip.AddrPort, error) {
			return conn.RemoteAddr().(*net.TCPAddr).IP.String(), netip.MustParseAddrPort(echoAddress), nil
		},
	})
	if err != nil {
		return err
	}
	policy, err := gateway.Profile().Compile(network.Config{})
	for _, id := range smallNodeGuests {
		err = errors.Join(err, gateway.Attach(id, nil), gateway.Apply(id, 1, policy))
	}
	listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(err, listenErr); err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	go func() {
		for ids := bufio.NewScanner(os.Stdin); ids.Scan(); {
			var err error
			for i := 0; i < fewDescriptors/5 && err == nil; i++ {
				_, err = syscall.Dup(0)
			}
			fmt.Println(errors.Join(err, gateway.Apply(ids.Text(), 2, nil)))
		}
	}()
	return gateway.Serve(listener)
}

func TestTwoGuestsAtTheirLimitLeaveDescriptorsForTheHost(t *testing.T) {
	w := newWorld(t)
	w.echoAt(echoAddress)
	server, _ := w.servers.Load("tcp " + echoAddress)
	node := roleCommand(t, "small node", server.(string))
	commands, inErr := node.StdinPipe()
	out, outErr := node.StdoutPipe()
	require.NoError(t, errors.Join(inErr, outErr, node.Start()))
	t.Cleanup(func() {
		_ = node.Process.Kill()
		_ = node.Wait()
	})
	lines := bufio.NewScanner(out)
	require.True(t, lines.Scan())
	gateway := netip.MustParseAddrPort(lines.Text())

	openUpTo := func(count int, guest string) (conns []net.Conn) {
		for range count {
			conn, err := net.DialTCP("tcp", &net.TCPAddr{IP: net.ParseIP(guest)}, net.TCPAddrFromAddrPort(gateway))
			if err == nil {
				t.Cleanup(func() { _ = conn.Close() })
				err = errors.Join(conn.SetDeadline(time.Now().Add(patience)), echoes(conn, ping), conn.SetDeadline(time.Time{}))
			}
			require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
			if err != nil {
				break
			}
			conns = append(conns, conn)
		}
		return conns
	}
	first := openUpTo(2000, smallNodeGuests[0])
	assert.Len(t, first, 1024, "the default of MaxConnections")
	assert.Len(t, openUpTo(2000, smallNodeGuests[1]), fewDescriptors*3/10/2)
	others := openUpTo(100, smallNodeGuests[2])
	assert.Len(t, others, 100)
	assert.Less(t, descriptors(t, node.Process.Pid), fewDescriptors*3/4)

	_, err := fmt.Fprintln(commands, smallNodeGuests[0])
	require.NoError(t, err)
	require.True(t, lines.Scan())
	require.Equal(t, "<nil>", lines.Text())
	requireReset(t, first[0])
	assert.Equal(t, others, survivors(others))
}
