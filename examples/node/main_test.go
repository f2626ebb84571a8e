package main

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
)

func TestMain(m *testing.M) { netnstest.Main(m) }

func TestProgramConfinesItsGuest(t *testing.T) {
	netnstest.Require(t, "unshare", "mount", "curl")
	require.NoError(t, netnstest.Internet(t).ServeEcho(":7"))
	box, err := netns.Add("box")
	require.NoError(t, err)
	link := netns.Link{Name: "sbx1", Peer: box, Subnets: []netip.Prefix{netip.MustParsePrefix("10.213.0.4/30")}}
	require.NoError(t, link.Create())
	require.NoError(t, link.Up())
	require.True(t, netnstest.Reaches(t, box, "203.0.113.9:7"))

	program := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", "-c", `mount -t tmpfs tmpfs /run && exec "$0"`,
		exampletest.Build(t, "github.com/e2bnet/e2bnet/examples/node"))
	program.Dir, program.Stderr = t.TempDir(), os.Stderr
	require.NoError(t, program.Start())
	t.Cleanup(func() { _ = program.Wait() })
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(program.Dir, "ca.pem"))
		return err == nil
	}, netnstest.Patience, 10*time.Millisecond)

	require.False(t, netnstest.Reaches(t, box, "203.0.113.9:7"))
	response, err := netnstest.Curl(t, box, "--connect-to", "::203.0.113.9:", "http://other.example.com")
	require.NoError(t, err)
	require.Contains(t, response, "denies other.example.com")
}
