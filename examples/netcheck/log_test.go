package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
)

func logCommand(t *testing.T, api http.Handler) string {
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	return "log -key e2b_00 -url " + server.URL + " "
}

func TestLogPrintsDenialsFirstAndThenTheSuggestion(t *testing.T) {
	config := network.Config{Egress: network.Egress{AllowOut: []string{"*.pypi.org"}, DenyOut: []string{network.AllTraffic}}}
	policy, err := network.E2B().Compile(config)
	require.NoError(t, err)
	var logs connlog.Recorder
	writer, server := logs.Open("box"), netip.MustParseAddrPort("203.0.113.7:443")
	for _, d := range []network.Destination{{Addr: netip.MustParseAddrPort("[2001:db8::1]:22")}, {Host: "cdn.example.net", Addr: server}, {Host: "a.pypi.org", Addr: server}} {
		writer.Record(d, policy.Route(d).Decision)
	}
	writer.RecordFailure(network.Destination{Host: "b.pypi.org", Addr: server}, connlog.ReasonTimedOut, "")
	writer.RecordDropped(2)
	command := logCommand(t, &e2bhttp.NetworkHandler{Profile: network.E2B(), Logs: &logs, Config: func(_ *http.Request, id string) (network.Config, error) {
		if id != "box" {
			return network.Config{}, sandbox.ErrNotFound
		}
		return config, nil
	}})

	status, output := netcheck("", command+"box")
	assert.Equal(t, 0, status)
	assert.Equal(t, `OUTCOME  PROTOCOL  COUNT  LAST SEEN             ADDRESS      REASON               DESTINATION
denied   tcp       1      2026-01-02T03:04:05Z  203.0.113.7  denyOut 0.0.0.0/0    cdn.example.net:443
denied   tcp       1      2026-01-02T03:04:05Z  2001:db8::1  denyOut 0.0.0.0/0    [2001:db8::1]:22
failed   tcp       1      2026-01-02T03:04:05Z  203.0.113.7  timedOut             b.pypi.org:443
allowed  tcp       1      2026-01-02T03:04:05Z  203.0.113.7  allowOut *.pypi.org  a.pypi.org:443
Events that the log dropped: 2

Suggested allowOut, for what the sandbox reached:
  a.pypi.org
This list may be incomplete.

These entries would open what was denied. The guest chose them, so read each before you add it:
  2001:db8::1
  cdn.example.net
`, regexp.MustCompile(`\S+Z`).ReplaceAllString(output, "2026-01-02T03:04:05Z"))

	_, output = netcheck("", command+"box -json")
	assert.Contains(t, output, `"dropped":2},"suggestion":{"allowOut":["a.pypi.org"]`)

	t.Setenv("E2B_API_URL", "")
	t.Setenv("E2B_DOMAIN", "")
	for line, want := range map[string]string{
		command + "other": "does not exist", "log -key e2b_00 box": "no default server", command: "wrong number of arguments",
		logCommand(t, &e2bhttp.NetworkHandler{}) + "box": "keeps no connection log",
	} {
		status, output := netcheck("", line)
		assert.Equal(t, 2, status, line)
		assert.Contains(t, output, want)
	}
}

func TestLogIsSafeForATerminal(t *testing.T) {
	const hostile = "a\x1b[2J\r\n\t\u009b\u202e\u0430.example"
	text, err := json.Marshal(hostile)
	require.NoError(t, err)
	command := logCommand(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "broken") {
			w.WriteHeader(http.StatusBadRequest)
		}
		fmt.Fprint(w, strings.ReplaceAll(`{"message":@,"allowOut":[@],"denied":[@],
			"entries":[{"protocol":@,"host":@,"method":@,"path":@,"outcome":@,"reason":@,"entry":@}]}`, "@", string(text)))
	}))
	for id, times := range map[string]int{"box": 9, "broken": 1} {
		_, output := netcheck("", command+id)
		assert.Regexp(t, `^[ -~\n]+$`, output)
		assert.Equal(t, times, strings.Count(output, `a\x1b[2J\r\n\t\u009b\u202e\u0430.example`), output)
	}
}
