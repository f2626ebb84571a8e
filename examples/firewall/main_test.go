package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/nftables"
)

func TestCommandLine(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	program := exampletest.Build(t, "github.com/e2bnet/e2bnet/examples/firewall")
	t.Run("the demo prints what got through, with no working nft", func(t *testing.T) { testDemo(t, program) })
	t.Run("a bad flag is named", func(t *testing.T) { testBadFlags(t, program) })
	t.Run("the docs list every flag", func(t *testing.T) { testFlagsAreDocumented(t, program) })
	t.Run("a killed node opens nothing", func(t *testing.T) { testKillAndRestart(t, program) })
}

func testDemo(t *testing.T, program string) {
	ip, err := exec.LookPath("ip")
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.Symlink(ip, filepath.Join(dir, "ip")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nft"), []byte("#!/bin/sh\nexit 1\n"), 0o700))
	demo := exec.Command(program, "-demo")
	demo.Env = append(os.Environ(), "PATH="+dir)
	got, err := demo.CombinedOutput()
	require.NoError(t, err, "%s", got)
	require.Equal(t, docs.Find(t, "README.md", "BLOCKED"), string(got))
	requireNoRules(t)
}

func requireNoRules(t *testing.T) {
	t.Helper()
	rules, err := netns.Host.Run("nft", "list ruleset")
	require.NoError(t, err)
	require.Empty(t, rules)
}

func testFlagsAreDocumented(t *testing.T, program string) {
	help, err := exec.Command(program, "-h").CombinedOutput()
	require.NoError(t, err)
	flags := func(pattern, text string) (names []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			names = append(names, match[1])
		}
		return names
	}
	listed := flags(`(?m)^  (-[a-z-]+)`, string(help))
	require.NotEmpty(t, listed)
	require.ElementsMatch(t, listed, flags("(?m)^\\| `(-[a-z-]+)", docs.Read(t, "docs/node.md")))
}

func testBadFlags(t *testing.T, program string) {
	for args, want := range map[string]string{
		"-resolver 198.51.100.53":     "write a host and a port",
		"-default-dns dns.example":    "write the IPv4 address",
		"-default-dns 10.0.0.53:5353": "a server on port 53",
		"-default-dns 127.0.0.53":     "its own loopback",
		"-upstream-ca main.go":        "main.go ",
		"-upstream-ca missing.pem":    "no such file",
		"-service mirror.internal":    "NAME:PORT=ADDRESS:PORT",
		"-ca-out missing/ca.pem":      "-ca-out: ",
		"-ingress 127.0.0.1:999999":   "give a free address",
	} {
		output, err := exec.Command(program, strings.Fields(args)...).CombinedOutput()
		require.Error(t, err, args)
		require.Contains(t, string(output), want)
	}
	requireNoRules(t)
}

func testKillAndRestart(t *testing.T, program string) {
	netnstest.Require(t, "dig")
	in, dir := netnstest.Internet(t), t.TempDir()
	var zone internet.Zone
	zone.Set("a.example.org", "203.0.113.2")
	certificate, root, err := internet.Certificate("a.example.org")
	require.NoError(t, err)
	rootFile, caFile := filepath.Join(dir, "root.pem"), filepath.Join(dir, "ca.pem")
	require.NoError(t, os.WriteFile(rootFile, root, 0o600))
	require.NoError(t, in.ServeEcho(":7"))
	require.NoError(t, in.ServeDNS("198.51.100.53:53", &zone))
	require.NoError(t, in.ServeHTTPS(":443", certificate, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("X-Key"))
	})))

	start := func() (*exec.Cmd, exampletest.Server, netns.Namespace) {
		command := exec.Command(program, "-resolver", "198.51.100.53:53", "-service", "mirror.internal:8080=203.0.113.10:7",
			"-default-dns", "198.51.100.53", "-ca-out", caFile, "-upstream-ca", rootFile, "-ingress", "127.0.0.1:3002")
		server := exampletest.Start(t, command)
		client, err := e2bclient.New(e2bclient.Options{APIURL: server.URL, APIKey: network.NewSecret(exampletest.AdminKey)})
		require.NoError(t, err)
		profile := network.E2B()
		profile.Features |= network.FeaturePorts | network.FeatureNamePorts
		config, err := profile.ParseCreate([]byte(`{"network":{"allowPublicTraffic":false,` +
			`"rules":{"a.example.org":[{"transform":{"headers":{"X-Key":"hunter2"}}}]},` + allowOnly("a.example.org", "203.0.113.9", "mirror.internal:8080")[1:] + `}`))
		require.NoError(t, err)
		sb, err := client.Create(t.Context(), e2bclient.CreateOptions{Network: config})
		require.NoError(t, err)
		status, err := netnstest.Curl(t, netns.Host, "-o", os.DevNull, "-w", "%{http_code}", "--connect-to", "::127.0.0.1:3002", sb.URL(8080))
		require.NoError(t, err)
		require.Equal(t, "403", status)
		return command, server, namespaceOf(sb.ID)
	}
	callAPI := func(g netns.Namespace) string {
		seen, _ := netnstest.Curl(t, g, "--cacert", caFile, "--connect-to", "::203.0.113.2:", "https://a.example.org")
		return seen
	}

	command, server, orphan := start()
	require.Equal(t, "hunter2", callAPI(orphan))
	answer, err := orphan.Run("dig", "-r", "@198.51.100.53", "b.example.org")
	require.NoError(t, err)
	require.Contains(t, answer, "NXDOMAIN")
	mirror, err := orphan.Run("dig", "-r", "+short", "@198.51.100.53", "mirror.internal")
	require.NoError(t, err)
	require.True(t, netnstest.Reaches(t, orphan, strings.TrimSpace(mirror)+":8080"))
	require.False(t, netnstest.Reaches(t, orphan, "203.0.113.10:7"))

	published, err := netnstest.Curl(t, netns.Host, "-H", "X-API-Key: "+exampletest.AdminKey, server.URL+"/debug/vars")
	require.NoError(t, err)
	var vars struct {
		E2bnet struct {
			Allowed int `json:"egress_allowed_allowOut"`
			Refused int `json:"egress_denied_dnsFilter"`
			Kernel  map[string]nftables.Counters
		}
	}
	require.NoError(t, json.Unmarshal([]byte(published), &vars))
	require.Positive(t, min(vars.E2bnet.Allowed, vars.E2bnet.Refused))
	require.Positive(t, vars.E2bnet.Kernel[strings.TrimPrefix(string(orphan), "e2bnet-")].Denied)

	require.NoError(t, command.Process.Kill())
	_, err = command.Process.Wait()
	require.NoError(t, err)
	require.Contains(t, callAPI(orphan), "curl: (7)")
	require.False(t, netnstest.Reaches(t, orphan, "203.0.113.10:7"))
	require.True(t, netnstest.Reaches(t, orphan, "203.0.113.9:7"))

	_, server, next := start()
	require.Equal(t, "hunter2", callAPI(next))
	arrived := netnstest.Count(t, in.Namespace, "udp dport 7")
	_, err = netnstest.Dial(t, orphan, "udp", "203.0.113.9:7").Write([]byte("x"))
	require.NoError(t, err)
	require.Zero(t, arrived(), "no record names it now")

	require.NotContains(t, server.Stop(), "hunter2")
	require.False(t, next.Exists())
}
