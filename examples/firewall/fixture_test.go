package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/examples/internal/nodeflags"
	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

func TestMain(m *testing.M) {
	if nodeURL := os.Getenv(replicaVariable); nodeURL != "" {
		runReplica(nodeURL)
	}
	netnstest.Main(m)
}

// gatewayDNS is the server that the gateway resolves names with.
const gatewayDNSAddr, gatewayDNS = "198.51.100.253", "198.51.100.253:53"

// fixture is the example, running on the small internet until the test ends.
// There can be one at a time.
type fixture struct {
	*platform
	t  testing.TB
	in *internet.Internet
	// zone holds the names that the gateway can resolve.
	zone internet.Zone
	// caFile is what sandboxes trust for the names that have a header rule.
	caFile string
	// certificate is valid for example.org, example.com and the names one level
	// below them. The gateway trusts it, and rootFile holds it.
	certificate tls.Certificate
	rootFile    string

	client http.Client
	mu     sync.Mutex
	events []egress.Event
}

// newFixture starts the example with ingress on. Changes adjust its command line.
func newFixture(t testing.TB, changes ...func(*config)) *fixture {
	t.Helper()
	dir := t.TempDir()
	f := &fixture{t: t, in: netnstest.Internet(t), caFile: filepath.Join(dir, "ca.pem"), rootFile: filepath.Join(dir, "root.pem")}
	f.client.Transport = &http.Transport{DisableKeepAlives: true}
	require.NoError(t, f.in.ServeDNS(gatewayDNS, &f.zone))
	certificate, root, err := internet.Certificate("example.org", "*.example.org", "example.com", "*.example.com")
	require.NoError(t, err)
	f.certificate = certificate
	require.NoError(t, os.WriteFile(f.rootFile, root, 0o600))

	c := config{Flags: serve.Flags{Listen: "127.0.0.1:0"}, caOut: f.caFile, ingress: "127.0.0.1:0"}
	require.NoError(t, nodeflags.SetResolver(&c.node, gatewayDNS))
	require.NoError(t, policyfile.AddRoots(&c.node.Gateway.UpstreamRoots, f.rootFile))
	c.node.Gateway.OnDecision = func(e egress.Event) {
		countDecision(e)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.events = append(f.events, e)
	}
	for _, change := range changes {
		change(&c)
	}

	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	t.Cleanup(func() { stop(); running.Wait() })
	f.platform, err = newPlatform(ctx, c)
	require.NoError(t, err)
	running.Go(func() { assert.NoError(t, f.run(ctx)) })
	return f
}

func withFilter(on bool) func(*config) { return func(c *config) { c.node.Gateway.UnfilteredDNS = !on } }

func withDefaultDNS(t *testing.T, addr string) func(*config) {
	return func(c *config) { require.NoError(t, c.addDefaultDNS(addr)) }
}

// decisions returns the gateway's events so far.
func (f *fixture) decisions() []egress.Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.events)
}

// call makes a request with the admin key, and returns the response body.
func (f *fixture) call(method, path, body string, wantStatus int) []byte {
	f.t.Helper()
	request, err := http.NewRequestWithContext(f.t.Context(), method, f.server.URL()+path, strings.NewReader(body))
	require.NoError(f.t, err)
	request.Header.Set("X-API-Key", f.server.AdminKey.Reveal())
	response, err := f.client.Do(request)
	require.NoError(f.t, err)
	defer response.Body.Close()
	received, err := io.ReadAll(response.Body)
	require.NoError(f.t, err)
	require.Equal(f.t, wantStatus, response.StatusCode, "%s %s: %s", method, path, received)
	return received
}

// guest is a sandbox of the fixture.
type guest struct {
	netns.Namespace `json:"-"`
	ID              string `json:"sandboxID"`
	Token           string `json:"trafficAccessToken"`
}

// create makes a sandbox from the JSON of its "network" object.
func (f *fixture) create(network string) guest {
	f.t.Helper()
	var g guest
	body := `{"templateID":"base","timeout":300,"network":` + network + `}`
	require.NoError(f.t, json.Unmarshal(f.call(http.MethodPost, "/sandboxes", body, http.StatusCreated), &g))
	g.Namespace = namespaceOf(g.ID)
	return g
}

func (f *fixture) update(g guest, body string) {
	f.t.Helper()
	f.call(http.MethodPut, "/sandboxes/"+g.ID+"/network", body, http.StatusNoContent)
}

func (f *fixture) explain(g guest, d network.Destination) (decision network.Decision) {
	f.t.Helper()
	body := fmt.Sprintf(`{"ip":%q,"port":%d,"host":%q,"protocol":%q,"method":%q,"path":%q}`,
		d.Addr.Addr(), d.Addr.Port(), d.Host, d.Protocol, d.Method, d.Path)
	require.NoError(f.t, json.Unmarshal(f.call(http.MethodPost, "/sandboxes/"+g.ID+"/network/explain", body, http.StatusOK), &decision))
	return decision
}

func (f *fixture) pauseAndResume(g guest) {
	f.t.Helper()
	f.call(http.MethodPost, "/sandboxes/"+g.ID+"/pause", "", http.StatusNoContent)
	f.call(http.MethodPost, "/sandboxes/"+g.ID+"/connect", `{"timeout":300}`, http.StatusCreated)
}

// serveWeb listens on ports 80 and 443 of every address. A nil handler responds
// with the address that was reached.
func (f *fixture) serveWeb(handler http.HandlerFunc) {
	f.t.Helper()
	if handler == nil {
		handler = func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr).IP)
		}
	}
	require.NoError(f.t, f.in.ServeHTTP(":80", handler))
	require.NoError(f.t, f.in.ServeHTTPS(":443", f.certificate, handler))
}
