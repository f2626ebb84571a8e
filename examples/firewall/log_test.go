package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

func (f *fixture) log(g guest, outcome connlog.Outcome) []connlog.Row {
	f.t.Helper()
	var log connlog.Log
	require.NoError(f.t, json.Unmarshal(f.call(http.MethodGet, "/sandboxes/"+g.ID+"/network/log?outcome="+string(outcome), "", http.StatusOK), &log))
	return log.Entries
}

func TestTheSuggestionFixesARedirectToAnUnlistedHost(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	netnstest.Require(t, "curl")
	for filter, failure := range map[bool]string{false: "access denied", true: "Could not resolve host"} {
		t.Run(fmt.Sprint("filter ", filter), func(t *testing.T) {
			f := newFixture(t, withFilter(filter), withDefaultDNS(t, gatewayDNSAddr))
			f.zone.Set("index.example.org", "203.0.113.1")
			f.zone.Set("files.example.com", "203.0.113.2")
			f.serveWeb(func(w http.ResponseWriter, r *http.Request) {
				if r.Host == "index.example.org" {
					http.Redirect(w, r, "https://files.example.com/package", http.StatusFound)
					return
				}
				fmt.Fprint(w, "the package")
			})
			g := f.createWithSDK(`{"allowOut":["index.example.org"],"denyOut":["0.0.0.0/0"]}`)
			shell := netnstest.NewShell(t, g.Namespace, "nameserver "+gatewayDNSAddr)
			shell.Trust(t, f.rootFile)
			download := func() (string, error) { return shell.Run("curl", "-fsSL", "https://index.example.org/package") }

			_, err := download()
			require.ErrorContains(t, err, failure)
			f.pauseAndResume(g)
			denied := f.log(g, connlog.Denied)
			require.NotEmpty(t, denied)
			assert.Equal(t, "files.example.com", denied[0].Host)

			var suggestion connlog.Suggestion
			require.NoError(t, json.Unmarshal(f.call(http.MethodGet, "/sandboxes/"+g.ID+"/network/suggestion", "", http.StatusOK), &suggestion))
			assert.Equal(t, connlog.Suggestion{AllowOut: []string{"index.example.org"}, Denied: []string{"files.example.com"}}, suggestion)
			f.update(g, `{"denyOut":["0.0.0.0/0"],"allowOut":`+jsonList(slices.Concat(suggestion.AllowOut, suggestion.Denied))+`}`)
			output, err := download()
			require.NoError(t, err)
			assert.Equal(t, "the package", output)
		})
	}
}

func TestTheLogHasTheKernelsRowsAndEndsWithItsSandbox(t *testing.T) {
	f := newFixture(t)
	g := f.create(`{"denyOut":["203.0.113.0/24"]}`)
	_, err := g.DialContext(t.Context(), "tcp", "203.0.113.7:22")
	require.Error(t, err)
	rows := f.log(g, connlog.Denied)
	require.Len(t, rows, 1)
	assert.Equal(t, "tcp 203.0.113.7:22 203.0.113.0/24", fmt.Sprintf("%s %s:%d %s", rows[0].Protocol, rows[0].IP, rows[0].Port, rows[0].Entry))

	f.call(http.MethodDelete, "/sandboxes/"+g.ID, "", http.StatusNoContent)
	kept, err := f.node.ReadLog(t.Context(), g.ID)
	require.NoError(t, err)
	assert.Empty(t, kept.Entries)
	assert.Empty(t, f.log(f.create(`{}`), ""), "the slot's next user")
}

func TestACeilingHoldsOnTheWire(t *testing.T) {
	ceiling := filepath.Join(t.TempDir(), "ceiling")
	require.NoError(t, os.WriteFile(ceiling, []byte("203.0.113.7:7\n"), 0o600))
	f := newFixture(t, func(c *config) { c.Ceiling = ceiling })
	require.NoError(t, f.in.ServeEcho(":7"))
	g := f.create(`{}`)
	conn, err := g.DialContext(t.Context(), "tcp", "203.0.113.7:7")
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	_, err = g.DialContext(t.Context(), "tcp", "203.0.113.8:7")
	require.Error(t, err)
	rows := f.log(g, connlog.Denied)
	require.Len(t, rows, 1)
	assert.Equal(t, network.ReasonCeiling, rows[0].Reason)
}
