package netnstest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
)

// Patience bounds the wait for what must happen.
const Patience = 20 * time.Second

// Dial connects from a namespace, until the test ends or Patience runs out.
func Dial(t testing.TB, from netns.Namespace, network, address string) net.Conn {
	t.Helper()
	conn, err := dial(from, network, address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func dial(from netns.Namespace, network, address string) (net.Conn, error) {
	deadline := time.Now().Add(Patience)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	conn, err := from.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(deadline)
}

// Echo sends a few bytes to an echo server, and reads them back.
func Echo(conn net.Conn) error {
	sent := rand.Text()
	if _, err := io.WriteString(conn, sent); err != nil {
		return err
	}
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if string(got) != sent {
		return fmt.Errorf("sent %q but got %q", sent, got)
	}
	return nil
}

// Reaches reports whether TCP gets to an echo server. The test fails if the
// attempt hangs, since a refusal must be prompt.
func Reaches(t testing.TB, from netns.Namespace, address string) bool {
	t.Helper()
	conn, err := dial(from, "tcp", address)
	if err == nil {
		defer conn.Close()
		err = Echo(conn)
	}
	require.False(t, timedOut(err), "TCP to %s hangs", address)
	return err == nil
}

// RequireEnded fails the test unless the connection ends, with no write to it.
func RequireEnded(t testing.TB, conn net.Conn) {
	t.Helper()
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(Patience)))
	_, err := io.Copy(io.Discard, conn)
	require.False(t, timedOut(err), "%s to %s is still open", conn.LocalAddr(), conn.RemoteAddr())
}

func timedOut(err error) bool {
	var netErr net.Error
	return errors.As(err, &netErr) && netErr.Timeout()
}

// Count counts the packets that arrive in a namespace and match an nftables
// expression. It returns a function that reads the count.
func Count(t testing.TB, ns netns.Namespace, match string) func() int {
	t.Helper()
	Require(t)
	table := "inet count" + strings.ToLower(rand.Text())
	_, err := ns.Run("nft", fmt.Sprintf("add table %[1]s; add chain %[1]s in { type filter hook prerouting priority raw; }; "+
		"add rule %[1]s in %[2]s counter", table, match))
	require.NoError(t, err)
	return func() int {
		t.Helper()
		listing, err := ns.Run("nft", "list table "+table)
		require.NoError(t, err)
		n, err := strconv.Atoi(regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(listing)[1])
		require.NoError(t, err)
		return n
	}
}

// To returns an nftables expression for the packets sent to an address.
func To(address string) string {
	if netip.MustParseAddr(address).Is4() {
		return "ip daddr " + address
	}
	return "ip6 daddr " + address
}

// Curl runs real curl in a namespace, free of the machine's proxy settings, and
// returns what it printed. Give it --resolve, since a guest has no resolver.
func Curl(t testing.TB, from netns.Namespace, args ...string) (string, error) {
	t.Helper()
	Require(t, "curl")
	limit := strconv.Itoa(int(Patience.Seconds()))
	return from.Run("curl", append([]string{"--disable", "--silent", "--show-error", "--noproxy", "*", "--max-time", limit}, args...)...)
}
