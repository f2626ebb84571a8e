package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

func compileLookup(t *testing.T, compiler string) string {
	program := filepath.Join(t.TempDir(), "lookup")
	output, err := exec.Command(testenv.Program(t, compiler), "-o", program, "testdata/lookup.c").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}

// A resolver that waits for a timeout reports a temporary failure, so the
// expected output also shows that no lookup waited.
func TestRealResolversWorkWithASearchList(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	f, zone := newDNSFixture(t, true)
	var many []string
	for i := range 40 {
		many = append(many, fmt.Sprint("203.0.113.", 100+i))
	}
	zone.Set("many.example.com", many...)
	zone.SetCNAME("www.example.com", "edge.example.net")
	zone.Set("edge.example.net", "203.0.113.4")
	const silentDNS = "198.51.100.55"
	require.NoError(t, f.in.ServeUDP(silentDNS+":53", func([]byte) []byte { return nil }))

	for name, build := range map[string]func(*testing.T) string{
		"musl":  func(t *testing.T) string { return compileLookup(t, "musl-gcc") },
		"glibc": func(t *testing.T) string { return compileLookup(t, "gcc") },
		"Go": func(t *testing.T) string {
			return exampletest.Build(t, "github.com/e2bnet/e2bnet/examples/firewall/testdata/lookup")
		},
	} {
		t.Run(name, func(t *testing.T) {
			program, g := build(t), f.create(namesWithDNS)
			shell := netnstest.NewShell(t, g.Namespace, "nameserver "+tenantDNS+"\nsearch corp.example\noptions ndots:5")
			lookUp := func(name string) string { return strings.TrimSpace(shell.MustRun(t, program, name)) }

			assert.Equal(t, "203.0.113.1", lookUp("api.example.org"))
			for _, denied := range []string{smuggledQuery, "example.org", "intranet", "edge.example.net"} {
				assert.Equal(t, "no such host", lookUp(denied), denied)
			}
			assert.Equal(t, "203.0.113.4", lookUp("www.example.com"))
			assert.Equal(t, "203.0.113.4", lookUp("edge.example.net"), "the target of an allowed CNAME")
			if name != "musl" { // musl has no TCP before version 1.2.4
				assert.ElementsMatch(t, many, strings.Fields(lookUp("many.example.com")), "truncated, and then sent over TCP")
			}

			f.update(g, strings.Replace(namesWithDNS, `"dnsServers":[`, `"dnsServers":["`+silentDNS+`",`, 1))
			assert.Equal(t, "203.0.113.1", lookUp("api.example.org"), "the first server is silent")
		})
	}
	assert.NotContains(t, strings.Join(zone.Asked(), " "), "corp.example")
}
