//go:build unix

package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
)

const newEntries = `{"templateID":"base","timeout":300,"network":{"denyOut":["0.0.0.0/0"],
	"allowOut":["@pypi","db.example.com:5432","GET https://api.example.com/v1/*"]}}`

func TestTheNewEntriesNeedTheFlag(t *testing.T) {
	call(t, admin, "POST", exampletest.Start(t, exampletest.Command()).URL+"/sandboxes", newEntries, 400)
	assert.Contains(t, call(t, admin, "POST", exampletest.Start(t, exampletest.Command("-extensions")).URL+"/sandboxes", newEntries, 201), `"@pypi"`)
}

func TestSIGHUPReadsTheCeilingAgain(t *testing.T) {
	file := filepath.Join(t.TempDir(), "ceiling")
	write := func(text string) { require.NoError(t, os.WriteFile(file, []byte(text), 0o600)) }
	write(`{"allowOut":["a.example","b.example"],"denyOut":["0.0.0.0/0"]}`)
	command := exampletest.Command("-ceiling", file)
	url := exampletest.Start(t, command).URL
	enforced := func() string {
		var guests []struct{ AllowOut []string }
		require.NoError(t, json.Unmarshal([]byte(call(t, admin, "GET", url+"/debug/runtime", "", 200)), &guests))
		return strings.Join(guests[0].AllowOut, " ")
	}
	call(t, admin, "POST", url+"/sandboxes", `{"templateID":"base","timeout":300}`, 201)
	assert.Equal(t, "a.example b.example", enforced())

	write("# a plain list\r\nb.example\r\n")
	require.NoError(t, command.Process.Signal(syscall.SIGHUP))
	require.Eventually(t, func() bool { return enforced() == "b.example" }, time.Minute, 10*time.Millisecond)
	assert.Contains(t, call(t, admin, "POST", url+"/sandboxes",
		`{"templateID":"base","network":{"allowOut":["a.example"],"denyOut":["0.0.0.0/0"]}}`, 400), "above_ceiling")
}

func TestABadCeilingFileStopsTheStart(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "empty",
		`{"alowOut":["a.example"]}`:    "allowOut",
		`{"allowOut":["203.0.113.7"]}`: `add "0.0.0.0/0" to denyOut`,
		`{"allowPublicTraffic":false}`: "only outbound traffic",
		"a.example\n@pypi":             "line 2",
		`{"denyOut":["0.0.0.0/0"],"egressProxy":{"address":"proxy.example:1080"}}`: "only limits destinations",
		`{"allowOut":[]}`: "limits nothing",
		`{"policy":{"allowOut":["a.example"],"denyOut":["0.0.0.0/0"]}}`: "policy",
	} {
		file := filepath.Join(t.TempDir(), "ceiling")
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		output, err := exampletest.Command("-listen", "127.0.0.1:0", "-ceiling", file).CombinedOutput()
		require.Error(t, err, text)
		assert.Contains(t, strings.ReplaceAll(string(output), file, ""), want)
	}
}
