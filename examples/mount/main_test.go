package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/e2bhttp/e2bhttptest"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestOfficialSDK(t *testing.T) {
	server := exampletest.Start(t, exampletest.Command())
	for i, version := range sdktest.Versions() {
		t.Run(version, func(t *testing.T) {
			sdktest.Run(t, version, "testdata/network.cjs", server.URL+[]string{"", "/kruise/api"}[i%2], exampletest.AdminKey)
		})
	}
}

func TestConformsInAllThatItServes(t *testing.T) {
	server := exampletest.Start(t, exampletest.Command())
	report, err := e2bhttptest.Run(t.Context(), e2bhttptest.Options{URL: server.URL, APIKey: network.NewSecret(exampletest.AdminKey)})
	require.NoError(t, err)
	require.True(t, report.Conforms(), "%s", report)
	for _, result := range report.Results {
		if result.Status != e2bhttptest.Pass {
			assert.Equal(t, e2bhttptest.NotSupported, result.Status, "%+v", result)
			assert.Regexp(t, `(/timeout|/refreshes|/pause|/explain|/preview|/log|/secrets|/v2/sandboxes|PATCH /api-keys/.*) gets 501|is ignored|no (lastUsed|networkWarnings|networkStatus)`, result.Detail)
		}
	}
}

func TestAnUpdateHasTheWarningsOfTheStoredNetwork(t *testing.T) {
	var codes []network.Code
	client, err := e2bclient.New(e2bclient.Options{
		APIURL: inProcess(t, newPlatform(exampletest.AdminKey)), APIKey: network.NewSecret(exampletest.AdminKey),
		OnWarnings: func(_ context.Context, _ string, warnings []network.Problem) {
			for _, warning := range warnings {
				codes = append(codes, warning.Code)
			}
		},
	})
	require.NoError(t, err)
	off := false
	sb, err := client.Create(t.Context(), e2bclient.CreateOptions{
		Network: network.Config{AllowInternetAccess: &off, Egress: network.Egress{AllowOut: []string{"*.example.org", "api.example.org"}}},
	})
	require.NoError(t, err)
	require.NoError(t, client.Revoke(t.Context(), sb.ID, "api.example.org"))
	onlyARule := e2bclient.WithHeader(network.Egress{}, "api.example.org", "X-A", "b")
	require.NoError(t, client.UpdateNetwork(t.Context(), sb.ID, network.Update{Egress: onlyARule}))
	assert.Equal(t, []network.Code{network.CodeStillAllowed, network.CodeRuleUnreachable}, codes)
}

func TestACreateIsRefusedForWhatThePlatformLacks(t *testing.T) {
	mux := http.NewServeMux()
	newPlatform(exampletest.AdminKey).routes(mux.Handle)
	for field, want := range map[string]int{
		`"mcp":{"a":{}}`: 400, `"volumeMounts":[{"name":"a"}]`: 400, `"autoPause":true`: 400, `"autoPause":false,"volumeMounts":[]`: 201,
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/sandboxes", strings.NewReader(`{"templateID":"base",`+field+`}`))
		r.Header.Set("X-API-Key", exampletest.AdminKey)
		mux.ServeHTTP(w, r)
		assert.Equal(t, want, w.Code, field)
	}
}

func TestGlueIsAtMost60LinesAndNoStoreOrService(t *testing.T) {
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	glue := 0
	for _, file := range files {
		if strings.HasSuffix(file, "_test.go") {
			continue
		}
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.NotRegexp(t, `(sandbox|apikey)\.\w*(Store|Service)|NewHandler|\.API\(`, string(source), file)
		_, code, _ := strings.Cut(string(source), "\n)\n") // after the imports
		for line := range strings.Lines(code) {
			switch line = strings.TrimSpace(line); {
			case line == "" || strings.HasPrefix(line, "//"):
			case file == "glue.go" || strings.HasSuffix(line, "// glue"):
				glue++
			default:
				assert.NotRegexp(t, `\b(e2bhttp|network|sandbox|apikey)\.[A-Z]|\.fence\b`, line, "glue that is not marked in %s", file)
			}
		}
	}
	t.Log(glue, "lines of glue")
	assert.LessOrEqual(t, glue, 60)
}

// inProcess serves a platform whose hooks have been set.
func inProcess(t *testing.T, p *platform) string {
	mux := http.NewServeMux()
	p.routes(mux.Handle)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func newClient(t *testing.T, url string, key network.Secret) *e2bclient.Client {
	client, err := e2bclient.New(e2bclient.Options{APIURL: url, APIKey: key, Domain: "localhost"})
	require.NoError(t, err)
	return client
}

var adminKey = network.NewSecret(exampletest.AdminKey)

func denying(entry string) network.Update {
	return network.Update{Egress: network.Egress{DenyOut: []string{entry}}}
}

func allows(m vm, address string) bool {
	return m.machine.firewall.Load().Decide(network.Destination{Addr: netip.MustParseAddrPort(address)}).Allowed
}

func TestATokenDeletedDuringACreateLeavesNothing(t *testing.T) {
	p := newPlatform(exampletest.AdminKey)
	url := inProcess(t, p)
	admin := newClient(t, url, adminKey)
	key, err := admin.CreateKey(t.Context(), e2bclient.KeyOptions{Name: "ci"})
	require.NoError(t, err)
	p.boot = func(vm) { assert.NoError(t, admin.DeleteKey(t.Context(), key.ID)) }

	_, err = newClient(t, url, key.Token).Create(t.Context(), e2bclient.CreateOptions{})
	require.ErrorIs(t, err, apikey.ErrInvalid)
	assert.ErrorContains(t, err, "deleted")
	assert.Empty(t, p.db.rows)
}

func TestAnUpdateThatLosesARaceIsRetriedAndEnforced(t *testing.T) {
	p := newPlatform(exampletest.AdminKey)
	client := newClient(t, inProcess(t, p), adminKey)
	p.boot = func(m vm) { assert.True(t, allows(m, "203.0.113.1:443"), "the policy is in force before the boot") }
	sb, err := client.Create(t.Context(), e2bclient.CreateOptions{})
	require.NoError(t, err)
	var saves atomic.Int32
	var overtaken vm
	p.db.beforeSave = func() {
		if saves.Add(1) == 1 {
			assert.NoError(t, client.UpdateNetwork(t.Context(), sb.ID, denying("203.0.113.1")))
			overtaken, _ = p.db.load(sb.ID, adminID)
		}
	}

	require.NoError(t, client.UpdateNetwork(t.Context(), sb.ID, denying("203.0.113.2")))
	m, err := p.db.load(sb.ID, adminID)
	require.NoError(t, err)
	assert.EqualValues(t, 3, saves.Load())
	assert.EqualValues(t, 2, m.Revision)
	require.NoError(t, overtaken.enforce()) // its apply arrives late
	assert.True(t, allows(m, "203.0.113.1:443"))
	assert.False(t, allows(m, "203.0.113.2:443"))
}

func TestTwentyEditorsAllSucceed(t *testing.T) {
	client := newClient(t, inProcess(t, newPlatform(exampletest.AdminKey)), adminKey)
	sb, err := client.Create(t.Context(), e2bclient.CreateOptions{})
	require.NoError(t, err)
	var editors sync.WaitGroup
	var want []string
	for i := range 20 {
		entry := fmt.Sprint("203.0.113.", i)
		want = append(want, entry)
		editors.Go(func() {
			assert.NoError(t, client.EditNetwork(t.Context(), sb.ID, func(u *network.Update) error {
				u.DenyOut = append(u.DenyOut, entry)
				return nil
			}))
		})
	}
	editors.Wait()
	info, err := client.Get(t.Context(), sb.ID)
	require.NoError(t, err)
	assert.ElementsMatch(t, want, info.Network.Egress.DenyOut)
}

func TestItsOwnLoginTokensAndExpiryStillWork(t *testing.T) {
	p := newPlatform(exampletest.AdminKey)
	url := inProcess(t, p)
	admin := newClient(t, url, adminKey)
	key, err := admin.CreateKey(t.Context(), e2bclient.KeyOptions{Name: "ci", Team: "blue"})
	require.NoError(t, err)
	blue := newClient(t, url, key.Token)
	_, err = blue.CreateKey(t.Context(), e2bclient.KeyOptions{Name: "ci", Team: "red"})
	assert.ErrorIs(t, err, apikey.ErrForbidden)
	assert.ErrorIs(t, admin.DeleteKey(t.Context(), adminID), apikey.ErrForbidden)

	sb, err := blue.Create(t.Context(), e2bclient.CreateOptions{})
	require.NoError(t, err)
	put, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url+"/sandboxes/"+sb.ID+"/network", strings.NewReader("{}"))
	require.NoError(t, err)
	put.Header.Set("Authorization", "Bearer "+key.Token.Reveal())
	response, err := http.DefaultClient.Do(put)
	require.NoError(t, err)
	response.Body.Close()
	assert.Equal(t, http.StatusNoContent, response.StatusCode)

	p.db.insert(vm{ID: "old", Owner: adminID, Expires: time.Now().Add(-time.Second)})
	require.NoError(t, p.expire(t.Context()))
	assert.ErrorIs(t, admin.Kill(t.Context(), "old"), sandbox.ErrNotFound)
	assert.Len(t, p.db.rows, 1)
	require.NoError(t, admin.DeleteKey(t.Context(), key.ID))
	assert.Empty(t, p.db.rows)
}
