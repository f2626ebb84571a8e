//go:build unix

package pgstores

import (
	"database/sql"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/examples/integrations/internal/pgtest"
	"github.com/e2bnet/e2bnet/internal/testkit/secretkit"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

const fixtureSealKey = "the seal key of the format 1 fixtures"

// release is what a release returned for the rows of its dump.
type release struct {
	KeysByToken   map[string]apikey.Key
	TrafficTokens map[string]string
	Sandboxes     []json.RawMessage
}

// Each release wrote its own two files in testdata, through its Services, and they never
// change. Some rows are not sealed, and some have networks that no request could set now.
func TestWhatTheReleasesStoredOpensWholeAndStillWorks(t *testing.T) {
	cluster := pgtest.New(t)
	for name, hasSecrets := range map[string]bool{"release-be67cfc": false, "release-3095513": true} {
		t.Run(name, func(t *testing.T) {
			var want release
			text, err := os.ReadFile("testdata/" + name + ".json")
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(text, &want))
			url := cluster.NewDatabase(t, "")
			cluster.Client(t, "psql", url, "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", "testdata/"+name+".sql")
			db := pgtest.Open(t, "pgx", url)

			checkSandboxes(t, db, want)
			keys, err := apikey.NewService(apikey.Options{Store: newKeyStore(t, db)})
			require.NoError(t, err)
			for token, key := range want.KeysByToken {
				got, err := keys.Authenticate(t.Context(), token)
				require.NoError(t, err)
				got.LastUsed = key.LastUsed
				assert.Equal(t, key, got)
			}
			if hasSecrets {
				value, err := newSecrets(newSecretStore(t, db), fixtureSealKey).Resolve(t.Context(), "red", "example.com", secretkit.Placeholder("token"))
				require.NoError(t, err)
				assert.Equal(t, "SECRET-value", value.Reveal())
			}
		})
	}
}

func checkSandboxes(t *testing.T, db *sql.DB, want release) {
	ctx, store, runtime := t.Context(), newSandboxStore(t, db), &sandboxtest.Runtime{}
	profile := network.E2B()
	profile.Features |= network.FeaturePresets | network.FeaturePorts | network.FeatureRequests
	service, err := sandbox.NewService(sandbox.Options{
		Store: store, Runtime: runtime, Pauser: runtime, Profile: profile, SealKeys: secretkit.Keys(fixtureSealKey),
	})
	require.NoError(t, err)
	killed, err := store.Get(ctx, "killed")
	require.NoError(t, err)
	counted, err := store.OwnsAtLeast(ctx, "red", len(want.Sandboxes)+1)
	require.NoError(t, err)
	assert.Equal(t, !killed.Recovery.Stopped, counted, "a record that only reserves its ID is not counted")
	unfinished, err := store.Get(ctx, "pausing")
	require.NoError(t, err)

	var opened []sandbox.Sandbox
	for sb, err := range service.List(ctx, sandbox.Query{Owner: "red", OldestFirst: true}) {
		require.NoError(t, err)
		shown := sb
		if sb.ID == unfinished.ID {
			shown.Recovery.RetryAt = time.Time{} // read from dueAt
		}
		text, err := json.Marshal(shown)
		require.NoError(t, err)
		assert.JSONEq(t, string(want.Sandboxes[len(opened)]), string(text))
		if token, private := want.TrafficTokens[sb.ID]; private {
			assert.Equal(t, token, sb.Network.Ingress.TrafficToken(network.NewSecret("the token key"), sb.ID).Reveal())
		}
		_, err = runtime.Start(ctx, sb, sandbox.Spec{})
		require.NoError(t, err)
		opened = append(opened, sb)
	}
	require.Len(t, opened, len(want.Sandboxes))

	unfinished.DueAt = time.Now().Add(-time.Second) // whatever the clock of the machine that wrote it
	_, err = store.Update(ctx, unfinished)
	require.NoError(t, err)

	inPlainText := func() (rows int) {
		require.NoError(t, db.QueryRow("SELECT count(*) FROM e2bnet_sandboxes WHERE record LIKE '%SECRET%'").Scan(&rows))
		return rows
	}
	require.Positive(t, inPlainText())
	require.NoError(t, service.Reseal(ctx))
	require.Zero(t, inPlainText())

	require.NoError(t, service.Reconcile(ctx))
	for _, sb := range opened {
		ref := sandbox.Ref{Owner: "red", ID: sb.ID}
		if sb.State == sandbox.Running {
			require.NoError(t, service.Pause(ctx, ref, sandbox.PauseOptions{}), sb.ID)
		}
		resumed, woke, err := service.Resume(ctx, ref, sandbox.ResumeOptions{Timeout: time.Hour})
		require.NoError(t, err, sb.ID)
		assert.True(t, woke, sb.ID)
		assert.Equal(t, sb.RequestedNetwork(), resumed.RequestedNetwork(), sb.ID)

		_, err = service.UpdateNetwork(ctx, ref, network.Update{Egress: network.Egress{DenyOut: []string{network.AllTraffic}}}, sandbox.UpdateOptions{})
		require.NoError(t, err, sb.ID)
		guest, _ := runtime.Guest(sb.ID)
		assert.True(t, guest.Network.DeniesAll(), sb.ID)
	}
}
