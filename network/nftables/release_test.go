package nftables_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
	"github.com/e2bnet/e2bnet/network"
)

// buildRelease builds testdata/node against the last release's source.
func buildRelease(t testing.TB) (program string) {
	t.Helper()
	release := testenv.Variable(t, "E2BNET_RELEASE_DIR", "a folder that holds the last release's source")
	source, err := filepath.Abs("testdata/node/main.go")
	require.NoError(t, err)
	release, err = filepath.Abs(release)
	require.NoError(t, err)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(release, "testnode", "main.go"): source}})
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	program = filepath.Join(dir, "node")
	build := exec.Command("go", "build", "-buildvcs=false", "-overlay", filepath.Join(dir, "overlay.json"), "-o", program, "./testnode")
	build.Dir = release
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}

// releasedNode is a running process of that program. It masquerades.
type releasedNode struct {
	t         testing.TB
	requests  io.WriteCloser
	responses io.Reader
	stop      func()
}

func startRelease(t testing.TB, program string, ns netns.Namespace) *releasedNode {
	t.Helper()
	cmd := exec.Command(program)
	cmd.Stderr = os.Stderr
	requests, err := cmd.StdinPipe()
	require.NoError(t, err)
	responses, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, ns.Do(cmd.Start))
	stop := func() {
		_ = requests.Close()
		_ = cmd.Wait()
	}
	t.Cleanup(stop)
	return &releasedNode{t, requests, responses, stop}
}

// call attaches a sandbox or, with no addresses, updates it.
func (n *releasedNode) call(iface string, addrs []netip.Addr, body string) (seconds float64) {
	n.t.Helper()
	update, err := network.E2B().ParseUpdate([]byte(body))
	require.NoError(n.t, err)
	config, err := network.Config{}.Replace(update)
	require.NoError(n.t, err)
	require.NoError(n.t, json.NewEncoder(n.requests).Encode(struct {
		Interface string
		Addrs     []netip.Addr
		Policy    network.Config
	}{iface, addrs, config}))
	_, err = fmt.Fscanln(n.responses, &seconds)
	require.NoError(n.t, err)
	return seconds
}
