//go:build unix

package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// buildRelease builds the last release's pgserver, for deployment.startProgram.
func buildRelease(t *testing.T) (program string) {
	t.Helper()
	release := testenv.Variable(t, "E2BNET_RELEASE_DIR", "a folder that holds the last release's source")
	program = filepath.Join(t.TempDir(), "pgserver")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", program, "./pgserver")
	build.Dir = filepath.Join(release, "examples", "integrations")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}

func TestAReplicaOfTheReleaseSharesTheDatabase(t *testing.T) {
	d, release := newDeployment(t), buildRelease(t)
	released := d.startProgram(t, exec.Command(release))
	current := d.start(t)
	t.Run("the release writes", func(t *testing.T) { handOver(t, d, released, current) })
	t.Run("this version writes", func(t *testing.T) { handOver(t, d, current, released) })

	// A rollback: the release restarts alone, and finishes what this version began.
	key := current.newKey(t)
	kept := current.create(t, key.Key, policy(1).json())
	reserved := decode[view](t, current.call(key.Key, "POST /sandboxes", createBody("{}"), "Idempotency-Key", "once").must(t, 201))
	current.call(key.Key, "DELETE /sandboxes/"+reserved.SandboxID, "").must(t, 204)
	current.call(key.Key, "POST /sandboxes", `{"templateID":"base","timeout":1}`).must(t, 201)
	for _, r := range []*replica{current, released} {
		printed, err := r.end(syscall.SIGTERM)
		require.NoError(t, err, printed)
		require.NotContains(t, printed, "ERROR")
	}
	released = d.startProgram(t, exec.Command(release))
	await(t, "the release to remove the killed and the expired sandbox", func() bool { return len(d.records(t)) == 1 })
	require.Equal(t, kept.Network, decode[view](t, released.call(key.Key, "GET /sandboxes/"+kept.SandboxID, "").must(t, 200)).Network)
}

// handOver has the reader read, and then change, all that the writer stores.
func handOver(t *testing.T, d deployment, writer, reader *replica) {
	const body = `{"templateID":"base","timeout":3600,"metadata":{"note":"<a & b> 名\u0000"},"network":{
		"allowOut":["api.example.com"],"denyOut":["0.0.0.0/0"],"allowPublicTraffic":false,
		"rules":{"api.example.com":[{"transform":{"headers":{"Authorization":"<hunter2>"}}}]}}}`
	key := writer.newKey(t)
	created := decode[view](t, writer.call(key.Key, "POST /sandboxes", body).must(t, 201))
	path := "/sandboxes/" + created.SandboxID
	requireSame := func(text string) {
		t.Helper()
		for _, request := range []string{"GET " + path, "GET /v2/sandboxes", "GET /api-keys"} {
			want, got := writer.call(key.Key, request, "").must(t, 200), reader.call(key.Key, request, "").must(t, 200)
			if strings.HasSuffix(request, path) {
				require.Equal(t, decode[view](t, want), decode[view](t, got))
				require.Equal(t, want.header.Get("Etag"), got.header.Get("Etag"))
				require.Contains(t, want.body, text)
				require.Contains(t, got.body, text)
			} else {
				require.Equal(t, decode[[]view](t, want), decode[[]view](t, got))
			}
		}
	}
	requireSame("hunter2")
	require.Equal(t, created, decode[view](t, reader.call(key.Key, "POST "+path+"/connect", `{"timeout":60}`).must(t, 200)))

	writer.call(key.Key, "POST "+path+"/pause", "").must(t, 204)
	requireSame(`"state":"paused"`)
	reader.call(key.Key, "POST "+path+"/connect", `{"timeout":3600}`).must(t, 201)
	requireSame("hunter2")
	for i, r := range []*replica{writer, reader} {
		r.call(key.Key, "PUT "+path+"/network", policy(i).json()).must(t, 204)
		requireSame(policy(i).allowOut()[0])
		require.Equal(t, policy(i).allowOut(), r.guests(t)[0].AllowOut)
	}
	reader.call(key.Key, "DELETE "+path, "").must(t, 204)
	writer.call(key.Key, "GET "+path, "").must(t, 404)

	reader.create(t, key.Key, "{}")
	writer.call(admin, "DELETE /api-keys/"+key.ID, "").must(t, 204)
	reader.call(key.Key, "GET /v2/sandboxes", "").must(t, 401)
	await(t, "the deleted key's sandbox to go", func() bool { return len(d.records(t)) == 0 })
	require.Empty(t, reader.guests(t))
}
