//go:build unix

package configfields

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/examples/integrations/internal/pgtest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/pgstore"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

const owner = "red"

// profile has every feature, including those that are added later.
var profile = network.Profile{Features: ^network.Features(0)}

// configs returns a Config with every field set, and that Config as responses show it.
func configs(t *testing.T) (full, shown network.Config) {
	values := samples(t)
	return filler{t, values, false}.config(), filler{t, values, true}.config()
}

func updateOf(c network.Config) network.Update {
	return network.Update{Egress: c.Egress, AllowInternetAccess: c.AllowInternetAccess}
}

func encode[T any](t *testing.T, value T) []byte {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return text
}

func decodeResponse(t *testing.T, body []byte) network.Config {
	var info e2bhttp.NetworkInfo
	require.NoError(t, json.Unmarshal(body, &info))
	require.NotNil(t, info.Network, "%s", body)
	return network.Config{AllowInternetAccess: info.AllowInternetAccess, Egress: info.Network.Egress, Ingress: info.Network.Ingress}
}

func checkSame(t *testing.T, step string, want, got network.Config) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s lost or changed a field (-want +got):\n%s", step, diff)
	}
}

func checkCopy(t *testing.T, step string, original, clone network.Config) {
	t.Helper()
	checkSame(t, step, original, clone)
	if paths := sharedMemory(reflect.ValueOf(original), reflect.ValueOf(clone), "Config"); paths != nil {
		t.Errorf("%s shares memory with its input at %v", step, paths)
	}
}

func TestParsingKeepsEveryField(t *testing.T) {
	const advice = "the parser must accept every field; if the value is the problem, add a valid one to samples"
	full, _ := configs(t)
	created, err := profile.ParseCreate(encode(t, map[string]any{
		"allow_internet_access": full.AllowInternetAccess, "network": e2bhttp.Network{Egress: full.Egress, Ingress: full.Ingress},
	}))
	require.NoError(t, err, advice)
	checkSame(t, "ParseCreate", full, created)

	update := updateOf(full)
	update.Ingress = full.Ingress // as when a client sends a GET response back
	parsed, err := profile.ParseUpdate(encode(t, update))
	require.NoError(t, err, advice)
	checkSame(t, "ParseUpdate", full, network.Config{AllowInternetAccess: parsed.AllowInternetAccess, Egress: parsed.Egress, Ingress: parsed.Ingress})
}

func TestCopiesKeepEveryField(t *testing.T) {
	full, shown := configs(t)
	checkCopy(t, "Config.Clone", full, full.Clone())
	checkCopy(t, "Sandbox.Clone", full, sandbox.Sandbox{Network: full}.Clone().Network)
	replaced, err := network.Config{Ingress: full.Ingress}.Replace(updateOf(full))
	require.NoError(t, err)
	checkCopy(t, "Replace", full, replaced)
	checkSame(t, "NewNetworkInfo", shown, decodeResponse(t, encode(t, e2bhttp.NewNetworkInfo(full))))
}

func TestStoresAndAPIKeepEveryField(t *testing.T) {
	db := pgtest.Open(t, "pgx", pgtest.New(t).NewDatabase(t, ""))
	require.NoError(t, pgstore.Migrate(t.Context(), db))
	postgres, err := pgstore.New(t.Context(), db, pgstore.Options{Timeout: time.Minute})
	require.NoError(t, err)
	for name, store := range map[string]sandbox.Store{"memory": sandbox.NewMemoryStore(), "PostgreSQL": postgres} {
		t.Run(name, func(t *testing.T) { followThroughPlatform(t, store, nil) })
		t.Run(name+" sealed", func(t *testing.T) {
			followThroughPlatform(t, store, []network.Secret{network.NewSecret(apikey.NewToken()[:32])})
		})
	}
}

func followThroughPlatform(t *testing.T, store sandbox.Store, sealKeys []network.Secret) {
	runtime, ctx := &sandboxtest.Runtime{}, t.Context()
	service, err := sandbox.NewService(sandbox.Options{Store: store, Runtime: runtime, Pauser: runtime, Profile: profile, SealKeys: sealKeys, StoreEncrypts: sealKeys == nil})
	require.NoError(t, err)
	api, err := e2bhttp.NewHandler(e2bhttp.Options{
		Sandboxes: service, TokenKey: network.NewSecret(apikey.NewToken()),
		Authenticate: func(*http.Request) (e2bhttp.Caller, error) { return e2bhttp.Caller{Owner: owner}, nil },
	})
	require.NoError(t, err)
	server := httptest.NewServer(api)
	defer server.Close()
	client, err := e2bclient.New(e2bclient.Options{APIURL: server.URL, APIKey: network.NewSecret("unused")})
	require.NoError(t, err)

	full, shown := configs(t)
	check := func(step, id string) {
		t.Helper()
		guest, _ := runtime.Guest(id)
		checkSame(t, step+": the Runtime", full, guest.Network)

		record, err := service.Get(ctx, sandbox.Ref{Owner: owner, ID: id})
		require.NoError(t, err)
		checkSame(t, step+": the record", full, record.Network)
		stored, err := store.Get(ctx, id)
		require.NoError(t, err)
		assert.Equal(t, sealKeys == nil, bytes.Contains(encode(t, stored), []byte(secretPrefix)), "%s: a record has secrets in plain text only if it is not sealed", step)

		response := httptest.NewRecorder()
		api.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/sandboxes/"+id, nil))
		checkSame(t, step+": GET", shown, decodeResponse(t, response.Body.Bytes()))
		info, err := client.Get(ctx, id)
		require.NoError(t, err)
		checkSame(t, step+": the Go SDK", shown, info.Network)
	}

	created, err := client.Create(ctx, e2bclient.CreateOptions{Network: full, Timeout: time.Hour})
	require.NoError(t, err)
	check("create", created.ID)

	require.NoError(t, client.UpdateNetwork(ctx, created.ID, network.Update{}))
	guest, _ := runtime.Guest(created.ID)
	checkSame(t, "an empty update", network.Config{AllowInternetAccess: full.AllowInternetAccess, Ingress: full.Ingress}, guest.Network)
	require.NoError(t, client.UpdateNetwork(ctx, created.ID, updateOf(full)))
	check("update", created.ID)

	require.NoError(t, client.EditNetwork(ctx, created.ID, func(u *network.Update) error {
		u.Proxy.Password = full.Egress.Proxy.Password
		return nil
	}))
	check("edit", created.ID)

	require.NoError(t, client.Pause(ctx, created.ID, e2bclient.PauseOptions{}))
	_, err = client.Connect(ctx, created.ID, e2bclient.ConnectOptions{})
	require.NoError(t, err)
	check("resume", created.ID)
}
