package serve

import (
	"context"
	"encoding/json"
	"expvar"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// Counters are published with expvar, and the admin key reads them at /debug/vars.
var Counters = expvar.NewMap("e2bnet")

// TokenKey returns the key of the traffic tokens that API issues.
func (s *Server) TokenKey() network.Secret { return s.DeriveKey("traffic tokens") }

// API serves E2B's whole API. It sets the options' KeyExists, Ceiling and OnEvent.
func (s *Server) API(keyStore apikey.Store, ownership Ownership, options sandbox.Options) (*sandbox.Service, error) {
	keys, err := apikey.NewService(apikey.Options{
		Store:     keyStore,
		AdminHash: apikey.Hash(s.AdminKey.Reveal()),
		Fence:     &apikey.Fence{OnRefuse: func(string) { Counters.Add("fence_refusals", 1) }},
	})
	if err != nil {
		return nil, err
	}
	if ownership == OwnedByKey {
		options.KeyExists = keys.Exists
	}
	if s.ceilingPath != "" {
		if s.ceiling, err = newCeilingFile(s.ceilingPath, options.Profile); err != nil {
			return nil, err
		}
		options.Ceiling = s.ceiling.ceiling
	}
	options.OnEvent = func(ctx context.Context, e sandbox.Event) {
		Counters.Add("sandbox_"+string(e.Kind), 1)
		if e.Kind == sandbox.EventReconcileFailed {
			slog.WarnContext(ctx, "reconcile", "err", e.Err)
		}
	}
	sandboxes, err := sandbox.NewService(options)
	if err != nil {
		return nil, err
	}
	s.Secrets, err = secret.NewService(secret.Options{Store: s.SecretStore, SealKeys: []network.Secret{s.DeriveKey("sealing")}})
	if err != nil {
		return nil, err
	}
	api, err := e2bhttp.NewHandler(e2bhttp.Options{
		Sandboxes: sandboxes, Keys: keys, Secrets: s.Secrets, Logs: s.Logs, TokenKey: s.TokenKey(), Prefixes: Prefixes(),
		OnResponse: func(_ *http.Request, route string, status int, _ time.Duration) {
			Counters.Add(strings.TrimSpace(fmt.Sprint(route, " ", status)), 1)
		},
	})
	if err != nil {
		return nil, err
	}
	s.Mux.Handle("/", api)
	s.sandboxes = sandboxes
	return sandboxes, nil
}

// AdminOnly rejects every request that lacks the admin key.
func (s *Server) AdminOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.AdminKey.Equal(network.NewSecret(r.Header.Get("X-API-Key"))) {
			e2bhttp.WriteError(w, &e2bhttp.Error{Status: http.StatusUnauthorized, Message: "send the admin key in the X-API-Key header"})
			return
		}
		next.ServeHTTP(w, r)
	})
}

// serveCounters replaces expvar.Handler, which would show the keys on the command line.
func serveCounters(w http.ResponseWriter, _ *http.Request) {
	vars := map[string]json.RawMessage{}
	expvar.Do(func(v expvar.KeyValue) {
		if v.Key != "cmdline" {
			vars[v.Key] = json.RawMessage(v.Value.String())
		}
	})
	WriteJSON(w, vars)
}

// WriteJSON responds with 200 and body.
func WriteJSON[T any](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has disconnected
}
