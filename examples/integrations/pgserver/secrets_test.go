//go:build unix

package main

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/pgstore"
)

const secretNetwork = `{"allowOut":["api.example.com"],"denyOut":["0.0.0.0/0"],
	"rules":{"api.example.com":[{"transform":{"headers":{"Authorization":"SECRET-header"}}}]},
	"egressProxy":{"address":"proxy.example.com:1080","username":"user","password":"SECRET-password"}}`

// dump returns pg_dump's output, followed by what its hex and base64 stand for.
func (d deployment) dump(t *testing.T) string {
	t.Helper()
	dump := d.Client(t, "pg_dump", d.url)
	for _, match := range regexp.MustCompile(`\\x([0-9a-f]+)`).FindAllStringSubmatch(dump, -1) {
		decoded, err := hex.DecodeString(match[1])
		require.NoError(t, err)
		dump += "\n" + string(decoded)
	}
	for _, match := range regexp.MustCompile(`"([A-Za-z0-9+/]+=*)"`).FindAllStringSubmatch(dump, -1) {
		if decoded, err := base64.StdEncoding.DecodeString(match[1]); err == nil {
			dump += "\n" + string(decoded)
		}
	}
	return dump
}

func TestDumpHoldsNoSecret(t *testing.T) {
	d := newDeployment(t)
	r := d.start(t)
	key := r.newKey(t)
	private := strings.Replace(secretNetwork, "{", `{"allowPublicTraffic":false,`, 1)
	created := decode[view](t, r.call(key.Key, "POST /v2/sandboxes",
		`{"templateID":"base","metadata":{"note":"no-secret"},"envVars":{"A":"SECRET-env"},"hostField":{"token":"SECRET-extra"},"network":`+private+`}`,
		"Idempotency-Key", "SECRET-idempotency").must(t, 201))
	updated := "/sandboxes/" + r.create(t, key.Key, "{}").SandboxID
	r.call(key.Key, "PUT "+updated+"/network", secretNetwork).must(t, 204)
	r.call(key.Key, "POST "+updated+"/pause", "").must(t, 204)
	require.Contains(t, r.call(key.Key, "GET "+updated, "").must(t, 200).body, "SECRET-header")

	dump := d.dump(t)
	require.Contains(t, dump, "no-secret", "the dump does not show the records")
	for _, secret := range []string{"SECRET", key.Key[len("e2b_"):], admin[len("e2b_"):], created.TrafficAccessToken} {
		require.NotContains(t, dump, secret)
	}
}

type runtimeWithAgent struct{ sandbox.Runtime }

func (runtimeWithAgent) Start(context.Context, sandbox.Sandbox, sandbox.Spec) (sandbox.Instance, error) {
	return sandbox.Instance{EnvdToken: network.NewSecret("SECRET-agent")}, nil
}

// The simulated sandboxes have no agent, so this uses a Service of its own.
func TestDumpHoldsAnAgentsTokenOnlyUntilItIsSealed(t *testing.T) {
	ctx, d := t.Context(), newDeployment(t)
	require.NoError(t, pgstore.Migrate(ctx, d.db))
	store, err := pgstore.New(ctx, d.db, pgstore.Options{})
	require.NoError(t, err)
	options := sandbox.Options{Store: store, StoreEncrypts: true, Runtime: runtimeWithAgent{}}
	service, err := sandbox.NewService(options)
	require.NoError(t, err)
	_, err = service.Create(ctx, sandbox.Spec{Owner: "team", TemplateID: "base", Timeout: time.Hour})
	require.NoError(t, err)
	require.Contains(t, d.dump(t), "SECRET-agent")

	options.SealKeys = []network.Secret{network.NewSecret(apikey.NewToken())}
	service, err = sandbox.NewService(options)
	require.NoError(t, err)
	require.NoError(t, service.Reseal(ctx))
	require.NotContains(t, d.dump(t), "SECRET")
}

func TestReplicaWithTheWrongKeyChangesNothingButCanKill(t *testing.T) {
	d := newDeployment(t)
	right, wrong := d.start(t), d.start(t, "-admin-key", apikey.NewToken())
	key := right.newKey(t).Key
	path := "/sandboxes/" + right.create(t, key, secretNetwork).SandboxID
	records, guests := d.records(t), right.guests(t)

	for _, request := range []string{"GET " + path, "PUT " + path + "/network", "POST " + path + "/pause"} {
		require.Contains(t, wrong.call(key, request, "{}").must(t, 500).body, "record_unreadable")
	}
	require.Equal(t, records, d.records(t))
	require.Equal(t, guests, right.guests(t))

	wrong.call(key, "DELETE "+path, "").must(t, 204)
	require.Empty(t, right.guests(t))
	printed, err := wrong.end(syscall.SIGTERM)
	require.NoError(t, err)
	require.Contains(t, printed, "is sealed with a key that is not in")
}
