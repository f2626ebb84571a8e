package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
	"github.com/e2bnet/e2bnet/network"
)

func TestSDKReachesAPrivateSandboxThroughTheIngressProxy(t *testing.T) {
	for _, version := range sdktest.Versions() {
		t.Run(version, func(t *testing.T) {
			f := newFixture(t)
			// No agent runs in these sandboxes, so the script asks here to have servers started.
			launcher := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				for _, port := range []int{8080, 8443, network.AgentPort} {
					assert.NoError(t, f.serveInSandbox(r.URL.Query().Get("id"), port, port == 8443))
				}
			}))
			defer launcher.Close()
			sdktest.Run(t, version, "testdata/ingress.cjs", f.server.URL(), f.server.AdminKey.Reveal(),
				"GATE_URL=http://"+f.ingress.Addr().String(), "LAUNCHER_URL="+launcher.URL)
		})
	}
}

// serveInSandbox answers, from inside a sandbox's namespace, with what it was sent.
func (f *fixture) serveInSandbox(id string, port int, useTLS bool) error {
	listener, err := namespaceOf(id).Listen(fmt.Sprint(":", port))
	if err != nil {
		return err
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]string{
			"sandbox": id, "host": r.Host, "forwardedHost": r.Header.Get("X-Forwarded-Host"), "token": r.Header.Get(network.TrafficTokenHeader),
		})
	})}}
	if useTLS {
		server.StartTLS()
	} else {
		server.Start()
	}
	f.t.Cleanup(server.Close)
	return nil
}
