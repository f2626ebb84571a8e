//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAReplicaOfTheReleaseNeverWidensACeilingOrANewEntry(t *testing.T) {
	ceiling := filepath.Join(t.TempDir(), "ceiling")
	require.NoError(t, os.WriteFile(ceiling, []byte("@pypi\n"), 0o600))
	d := newDeployment(t)
	released := d.startProgram(t, exec.Command(buildRelease(t)))
	current := d.start(t, "-extensions", "-ceiling", ceiling)
	key := current.newKey(t).Key

	path := "/sandboxes/" + current.create(t, key, "{}").SandboxID
	released.call(key, "PUT "+path+"/network", "{}").must(t, 500)
	current.call(key, "POST "+path+"/pause", "").must(t, 204)
	released.call(key, "POST "+path+"/connect", `{"timeout":60}`).must(t, 500)
	guest := released.guests(t)[0]
	require.True(t, guest.Paused)
	require.Equal(t, []string{"pypi.org", "files.pythonhosted.org"}, guest.AllowOut)

	// Explain compiles the record, as a Runtime does. The release fails to, and so enforces nothing of it.
	noCeiling := d.start(t, "-extensions")
	for _, entry := range []string{"203.0.113.7:22", "203.0.113.0/24:123/udp", "[2001:db8::7]:22", "db.example.com:5432", "GET https://example.com/*", "@pypi"} {
		created := noCeiling.create(t, key, `{"allowOut":["`+entry+`"],"denyOut":["0.0.0.0/0"]}`)
		explain := "POST /sandboxes/" + created.SandboxID + "/network/explain"
		noCeiling.call(key, explain, `{"ip":"203.0.113.7","port":443}`).must(t, 200)
		released.call(key, explain, `{"ip":"203.0.113.7","port":443}`).must(t, 500)
	}
}
