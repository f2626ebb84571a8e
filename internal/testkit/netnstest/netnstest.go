// Package netnstest runs a package's tests in namespaces with no route out, and
// gives them a small internet, guests and ways to send real traffic.
package netnstest

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

var errUnavailable = errors.New("TestMain does not call netnstest.Main")

// Main is the body of TestMain. Where namespaces are unavailable, the tests still
// run, and those that call [Require] skip.
func Main(m *testing.M) {
	if errUnavailable = netns.Isolate(); errUnavailable == nil {
		_, errUnavailable = netns.Host.Run("nft", "list", "tables")
	}
	m.Run()
}

// Require skips the test unless it is isolated, and has ip, nft and programs.
// Such tests share the Host, so they must not be parallel.
func Require(t testing.TB, programs ...string) {
	t.Helper()
	if errUnavailable != nil {
		testenv.Missing(t, errUnavailable.Error())
	}
	require.True(t, netns.Isolated())
	for _, program := range programs {
		if _, err := netns.LookPath(program); err != nil {
			testenv.Missing(t, err.Error())
		}
	}
}

// Aside runs a slow top-level test in parallel with the others, in a process and namespaces
// of its own. The test must return at once if the result is true.
func Aside(t *testing.T) (done bool) {
	t.Helper()
	Require(t)
	const variable = "E2BNET_TEST_ASIDE"
	if os.Getenv(variable) != "" {
		return false
	}
	var output strings.Builder
	cmd := netns.Apart(exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$"))
	cmd.Env = append(cmd.Env, variable+"=1", "GORACE=atexit_sleep_ms=0")
	cmd.Stdout, cmd.Stderr = &output, &output
	require.NoError(t, cmd.Start())
	t.Parallel()
	err := cmd.Wait()
	t.Log(output.String())
	require.NoError(t, err)
	if strings.Contains(output.String(), "--- SKIP: "+t.Name()+" ") {
		testenv.Missing(t, "the test's own process skipped it, for the reason above")
	}
	require.Contains(t, output.String(), "--- PASS: "+t.Name()+" ")
	return true
}

// Internet builds the small internet. The test's cleanup removes it, and the
// Host's nftables rules too.
func Internet(t testing.TB) *internet.Internet {
	t.Helper()
	Require(t)
	in, err := internet.New()
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := netns.Host.Run("nft", "flush", "ruleset")
		require.NoError(t, errors.Join(err, in.Close()))
	})
	return in
}

// Guest makes a namespace with an unfiltered link to the Host, until the test
// ends. Guest n, from 0 to 62, has documentation addresses that follow from n,
// so no always-denied range hides a missing rule.
func Guest(t testing.TB, n int) netns.Link {
	t.Helper()
	Require(t)
	name := fmt.Sprint("guest", n)
	ns, err := netns.Add(name)
	require.NoError(t, err)
	link := netns.Link{Name: name, Peer: ns, Subnets: []netip.Prefix{
		netip.MustParsePrefix(fmt.Sprintf("192.0.2.%d/30", 4*n)),
		netip.MustParsePrefix(fmt.Sprintf("2001:db8:f000:%x::/64", n)),
	}}
	t.Cleanup(func() { require.NoError(t, errors.Join(link.Delete(), ns.Delete())) })
	require.NoError(t, link.Create())
	require.NoError(t, link.Up())
	return link
}
