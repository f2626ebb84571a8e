// Package apitest gives tests the whole API, in memory.
package apitest

import (
	"log/slog"
	"net/http"
	"testing"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/internal/testkit/secretkit"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// New returns a handler with every feature. It takes exampletest.AdminKey,
// unless it is given a login.
func New(t testing.TB, runtime *sandboxtest.Runtime, login func(*http.Request) (e2bhttp.Caller, error)) http.Handler {
	t.Helper()
	sandboxes, err := sandbox.NewService(sandbox.Options{
		Store: sandbox.NewMemoryStore(), Runtime: runtime, Pauser: runtime, SupportsDiskOnly: true, SupportsAutoResume: true, Profile: network.E2B(),
	})
	if err != nil {
		t.Fatal(err)
	}
	o := e2bhttp.Options{Sandboxes: sandboxes, Authenticate: login, Secrets: secretkit.New(secret.Options{}), TokenKey: network.NewSecret(apikey.NewToken()), Logger: slog.New(slog.DiscardHandler)}
	o.Logs = &connlog.Recorder{}
	if login == nil {
		if o.Keys, err = apikey.NewService(apikey.Options{Store: apikey.NewMemoryStore(), AdminHash: apikey.Hash(exampletest.AdminKey)}); err != nil {
			t.Fatal(err)
		}
	}
	api, err := e2bhttp.NewHandler(o)
	if err != nil {
		t.Fatal(err)
	}
	return api
}
