package main

import (
	"encoding/binary"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
)

func netcheck(input, line string) (status int, output string) {
	var out strings.Builder
	return run(strings.Fields(line), &console{in: strings.NewReader(input), out: &out, errOut: &out}), out.String()
}

func TestCommands(t *testing.T) {
	const file = " testdata/registries.json "
	for _, c := range []struct {
		line, input string
		status      int
		want        string
	}{
		{"check" + file, "", 0, "testdata/registries.json: valid, as an update\n"},
		{"check -", `{"network":{"allowOut":["1.1.1.1"],"denyOut":[]}}`, 0, "network of a create"},
		{"check -", `{"network":{"allowOut":[]}}`, 0, "warning: network.allowOut: is empty and nothing is denied"},
		{"check -", `{"allowPublicTraffic":false}`, 0, "warning: an update cannot change"},
		{"check -", `{"templateID":"a","denyOut":[]}`, 1, `inside "network"`},
		{"check -", "{\r\n\t\"denyOut\": [\"1.1.1.1\",]\r\n}", 1, "error: malformed JSON at line 2, column 24: found a trailing comma"},
		{"check -", "denyOut:\n  - 0.0.0.0/0\n", 1, "line 1, column 1: the text looks like YAML"},
		{"check -", strings.Repeat(" ", 3<<20), 1, "more than 1048576 bytes"},
		{"check - -json", `{}`, 0, `{"valid":true,"problems":[],"warnings":[]}`},
		{"check -json -", `{"denyOut":["a.com"]}`, 1, `{"valid":false,"problems":[{"field":"denyOut[0]","code":"name_in_deny",`},
		{"check missing.json", "", 2, "missing.json"},
		{"check", "", 2, "write netcheck check FILE"},
		{"check -x -", "", 2, "-h lists the flags"},

		{"explain" + file + "registry.npmjs.org@203.0.113.7:443", "", 0, `allowed: by "*.npmjs.org" in allowOut`},
		{"explain" + file + "pypi.org@[2001:db8::1]:22", "", 1, "denied: by \"0.0.0.0/0\" in denyOut\nnote: \"pypi.org\" in allowOut matches the name"},
		{"explain" + file + "pypi.org@10.0.0.1:443", "", 1, "10.0.0.0/8 is always denied"},
		{"explain" + file + "8.8.8.8:53 -json", "", 0, `{"allowed":true,"reason":"dns","entry":"8.8.8.8"}`},
		{"explain - 203.0.113.7:22", `{}`, 0, "allowed: by default"},
		{"explain - 203.0.113.7:22", `{"allow_internet_access":false}`, 1, "allow_internet_access is false"},
		{"explain - 203.0.113.7:22", `{"deny":[]}`, 1, "standard input: invalid"},
		{"explain" + file + "pypi.org:443", "", 2, "no name is resolved"},

		{"render nftables -", `{"denyOut":["203.0.113.0/24"]}`, 0, "-203.0.112.255,"},
		{"render networkpolicy -name box -", `{"network":{"denyOut":["203.0.113.0/24"],"allowPublicTraffic":false}}`, 0, `"agents.kruise.io/sandbox-name": "box"`},
		{"render trafficpolicy -", `{"allowOut":["pypi.org"],"denyOut":["0.0.0.0/0"]}`, 0, `"fqdn": "pypi.org"`},
		{"render networkpolicy" + file, "", 1, `allowOut[0]: "pypi.org" is a name`},
		{"render trafficpolicy" + file, "", 1, `allowOut[2]: "*.npmjs.org" is a wildcard`},
		{"render networkpolicy -only-listed -", `{}`, 2, "remove the flag, or render trafficpolicy"},
		{"render iptables" + file, "", 2, "write nftables, networkpolicy or trafficpolicy"},

		{"check -", "# registries\r\npypi.org  # Python\r\n\r\n*.npmjs.org\r\n", 0, "valid, as a list of what to allow"},
		{"check -", "# ports\na.com\n[2001:db8::7]:22\n", 1, `error: line 3: "[2001:db8::7]:22" has a port`},
		{"check -", `{"allowOut":["a.com:22"],"denyOut":["0.0.0.0/0"]}`, 1, "it is valid with -extensions"},
		{"explain - a.com@203.0.113.7:443", "@pypi", 1, "it is valid with -extensions"},
		{"check -extensions -", "[2001:db8::7]:22\n@pypi\nGET https://pypi.org/*", 0, `warning: line 3: "GET https://pypi.org/*" restricts nothing`},
		{"explain -extensions - a.com@203.0.113.7:443", "a.com for 5m", 0, `by "a.com until `},
		{"explain -extensions - a.com@203.0.113.7:443", `{"allowOut":["a.com until 2020-01-02T03:04:05Z"],"denyOut":["0.0.0.0/0"]}`, 1, "denied"},
		{"check -", "# a comment\n{}", 1, "comment"},
		{"check -", "", 1, "empty"},
		{"explain - b.com@203.0.113.7:443", "a.com", 1, `denied: by "0.0.0.0/0"`},
		{"explain -extensions - 203.0.113.7:123 -protocol udp", "203.0.113.7:123/udp", 0, "allowed"},
		{"explain -extensions - a.com@203.0.113.7:443 -path /v1/x", "GET https://a.com/v1/*", 0, "allowed"},
		{"explain -extensions - a.com@203.0.113.7:443 -path /v1/x -method post", "GET https://a.com/v1/*", 1, "not this port, protocol or request"},
		{"render networkpolicy -extensions -", "203.0.113.7:8000-8100", 0, `"endPort": 8100`},
		{"render trafficpolicy -extensions -", "GET https://a.com/*", 1, "does not see requests"},

		{"allow -for 0 box a.com", "", 2, "at least 1s"},
		{"allow box a.com for 5m", "", 2, "put quotes around"},
		{"allow box a.com UNTIL", "", 2, "put quotes around"},
		{"allow box a.com 1h30m", "", 2, "put quotes around"},
		{"allow box GET a.com", "", 2, "put quotes around"},
		{"revoke box", "", 2, "write netcheck revoke ID ENTRY..."},
		{"conform -key k", "", 2, "no default server"},
		{"conform -h", "", 0, "-other-key"},
		{"-h", "", 0, "exit status"},
		{"", "", 2, "Usage:"},
		{"chek", "", 2, "the commands are"},
	} {
		status, output := netcheck(c.input, c.line)
		assert.Equal(t, c.status, status, c.line)
		assert.Contains(t, output, c.want, c.line)
	}
}

func TestOnlyListedRendersNoRuleForTheDefault(t *testing.T) {
	status, output := netcheck(`{}`, "render trafficpolicy -only-listed -")
	require.Equal(t, 0, status, output)
	assert.Contains(t, output, "169.254.0.0/16")
	assert.NotContains(t, output, `"allow"`)
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	clean, err := os.ReadFile("testdata/registries.json")
	require.NoError(t, err)
	windows := strings.ReplaceAll(string(clean), "\n", "\r\n")
	saved := []string{windows, "\ufeff" + windows}
	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		var encoded []byte
		for _, unit := range utf16.Encode([]rune(saved[1])) {
			encoded = order.AppendUint16(encoded, unit)
		}
		saved = append(saved, string(encoded))
	}
	for _, input := range saved {
		_, output := netcheck(input, "explain - xn--bcher-kva.example@203.0.113.7:443")
		assert.Equal(t, "allowed: by \"bücher.example\" in allowOut\n", output, "%q", input[:4])
	}
}

func TestConformTellsAServerThatConformsFromOneThatDoesNot(t *testing.T) {
	server := exampletest.Start(t, exec.Command(exampletest.Build(t, "../server")))
	status, output := netcheck("", "conform -url "+server.URL+"/kruise/api -key "+exampletest.AdminKey)
	assert.Equal(t, 0, status, output)
	assert.Contains(t, output, "pass")

	nonconforming := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("[]")) }))
	defer nonconforming.Close()
	status, output = netcheck("", "conform -json -key k -url "+nonconforming.URL)
	assert.Equal(t, 1, status, output)
	assert.Contains(t, output, `"fail"`)
}
