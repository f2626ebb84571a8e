//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/internal/testkit/secretkit"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/secret"
	secretstore "github.com/e2bnet/e2bnet/sandbox/secret/pgstore"
)

// gatewaySecrets is the Service of a gateway in another process.
func (d deployment) gatewaySecrets(t *testing.T) func() string {
	store, err := secretstore.New(t.Context(), d.db, secretstore.Options{})
	require.NoError(t, err)
	key := (&serve.Server{AdminKey: network.NewSecret(admin)}).DeriveKey("sealing")
	secrets := secretkit.New(secret.Options{Store: store, SealKeys: []network.Secret{key}})
	return func() string {
		value, err := secrets.Resolve(t.Context(), apikey.AdminTeam, "api.example.com", secretkit.Placeholder("token"))
		if err != nil {
			return err.Error()
		}
		return value.Reveal()
	}
}

func TestSecretsSurviveSIGKILLDuringConcurrentUpdates(t *testing.T) {
	const writers, updates = 8, 20
	d := newDeployment(t)
	doomed, survivor := d.start(t), d.start(t)
	doomed.call(admin, "POST /secrets", `{"name":"token","value":"SECRET-first","metadata":{"note":"no-secret"}}`).must(t, 201)

	var mu sync.Mutex
	var running sync.WaitGroup
	confirmed := map[int64]string{}
	for w := range writers {
		running.Go(func() {
			r := []*replica{doomed, survivor}[w%2]
			for i := range updates {
				if w == 0 && i == updates/2 {
					assert.NoError(t, doomed.process.Signal(syscall.SIGKILL))
				}
				value := fmt.Sprintf("SECRET-%d-%d", w, i)
				response := r.call(admin, "POST /secrets/token", `{"value":"`+value+`"}`)
				if r == doomed && response.status == 0 {
					return
				}
				var updated secretVersion
				assert.Equal(t, 200, response.status, response.body)
				assert.NoError(t, json.Unmarshal([]byte(response.body), &updated))
				assert.NotContains(t, response.body, "SECRET")
				mu.Lock()
				assert.NotContains(t, confirmed, updated.Version)
				confirmed[updated.Version] = value
				mu.Unlock()
			}
		})
	}
	running.Wait()

	restarted := d.start(t)
	var final secretVersion
	require.NoError(t, json.Unmarshal([]byte(restarted.call(admin, "GET /secrets/token", "").must(t, 200).body), &final))
	// The killed replica may have committed updates whose responses were lost.
	require.GreaterOrEqual(t, final.Version, int64(1+len(confirmed)))
	require.LessOrEqual(t, final.Version, int64(1+len(confirmed)+writers/2))
	current := d.gatewaySecrets(t)
	if want, known := confirmed[final.Version]; known {
		require.Equal(t, want, current())
	}
	require.Contains(t, current(), "SECRET-")

	dump := d.dump(t)
	require.Contains(t, dump, "no-secret", "the dump does not show the records")
	require.NotContains(t, dump, "SECRET")

	restarted.call(admin, "POST /secrets/token", `{"value":"SECRET-last"}`).must(t, 200)
	await(t, "the rotation", func() bool { return current() == "SECRET-last" })
	survivor.call(admin, "DELETE /secrets/token", "").must(t, 204)
	await(t, "the deletion", func() bool { return current() == network.ErrSecretMissing.Error() })
	for _, r := range []*replica{doomed, survivor, restarted} {
		printed, _ := r.end(syscall.SIGTERM)
		require.NotContains(t, printed, "SECRET")
	}
}

// secretVersion is the part of a response about a secret that these tests read.
type secretVersion struct {
	Version int64 `json:"currentVersion"`
}
