package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
)

func TestMain(m *testing.M) { netnstest.Main(m) }

func TestOfficialSDKConfinesARealContainer(t *testing.T) {
	netnstest.Require(t, "runc", "curl", "node")
	const version = "2.62.1"
	sdktest.Package(t, version)
	in := netnstest.Internet(t)
	var zone internet.Zone
	zone.Set("api.example.org", "203.0.113.2")
	zone.Set("other.example.org", "203.0.113.2")
	certificate, root, err := internet.Certificate("api.example.org")
	require.NoError(t, err)
	rootFile := filepath.Join(t.TempDir(), "root.pem")
	require.NoError(t, os.WriteFile(rootFile, root, 0o600))
	showKey := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "key=", r.Header.Get("X-Key")) })
	require.NoError(t, in.ServeDNS("198.51.100.53:53", &zone))
	require.NoError(t, in.ServeHTTPS(":443", certificate, showKey))
	require.NoError(t, in.ServeHTTP(":80", showKey))
	require.NoError(t, in.ServeHTTP(":8080", showKey))

	runc, err := netns.LookPath("runc")
	require.NoError(t, err)
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	program := exampletest.Build(t, "github.com/e2bnet/e2bnet/examples/container")
	server := exampletest.Start(t, exec.Command(program, "-default-dns", "198.51.100.53", "-resolver", "198.51.100.53:53", "-upstream-ca", rootFile))
	runcRoot := regexp.MustCompile(`--root (\S+)`).FindStringSubmatch(server.Announcement)[1]
	sdktest.Run(t, version, "testdata/confine.cjs", server.URL, exampletest.AdminKey, "RUNC="+runc, "RUNC_ROOT="+runcRoot)

	server.Stop()
	require.NoDirExists(t, runcRoot)
}

func TestNetworkingFitsIn60Lines(t *testing.T) {
	source, err := os.ReadFile("network.go")
	require.NoError(t, err)
	require.LessOrEqual(t, strings.Count(string(source), "\n"), 60)
}
