package e2bhttp_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

const marker = "m4rk3r"

// loggingHost is a host that logs everything it receives.
type loggingHost struct {
	*sandboxtest.Runtime
	log *slog.Logger
}

func (c loggingHost) show(values ...any) {
	for _, value := range values {
		c.log.Info(fmt.Sprintf("%v %+[1]v %#[1]v %[1]s", value), "value", value)
	}
}

func (c loggingHost) Start(ctx context.Context, sb sandbox.Sandbox, spec sandbox.Spec) (sandbox.Instance, error) {
	info := e2bhttp.NewNetworkInfo(sb.Network)
	c.show(sb, spec, c.Instance, info, info.Network)
	return c.Runtime.Start(ctx, sb, spec)
}

func TestNoSecretReachesALogAnErrorOrAFormattedValue(t *testing.T) {
	synctest.Test(t, searchForSecrets) // a connect waits for a pause that has panicked
}

func searchForSecrets(t *testing.T) {
	const egress = `"rules":{"a.com":[{"transform":{"headers":{"X":"m4rk3r-header"}}}]},
		"egressProxy":{"address":"p.com:1","username":"u","password":"m4rk3r-password"}`
	const create = `{"templateID":"base","envVars":{"A":"m4rk3r-env"},"mcp":{"key":"m4rk3r-mcp"},"network":{"allowPublicTraffic":false,` + egress + `}}`
	requests := []struct{ request, body string }{
		{"POST /sandboxes", create}, {"POST /v2/sandboxes", create}, {"GET %", ""}, {"GET /sandboxes", ""}, {"GET /v2/sandboxes", ""},
		{"PUT %/network", "{" + egress + "}"}, {"POST %/network/explain", `{"ip":"1.1.1.1","port":443}`}, {"POST %/timeout", `{"timeout":9}`},
		{"POST %/pause", "{}"}, {"POST %/resume", "{}"}, {"POST %/connect", `{"timeout":9}`}, {"POST /v2%/connect", "{}"}, {"DELETE %", ""},
		{"POST /api-keys", `{"name":"a"}`}, {"GET /api-keys", ""}, {"GET /api-keys/compatible", ""}, {"DELETE /api-keys/e2b_m4rk3r", ""},
	}
	// Each invalid body puts a secret where a message might quote it.
	spoilers := []*strings.Replacer{
		strings.NewReplacer(), strings.NewReplacer(`"m4`, `"\nm4`), strings.NewReplacer(`:"m4`, `:m4`), strings.NewReplacer(`"m4`, `"${e2b.secrets.m4`),
		strings.NewReplacer(`{"A":"m4rk3r-env"}`, `"A=m4rk3r"`, `{"X":"m4rk3r-header"}`, `["m4rk3r"]`, `"password"`, `"pass"`),
	}

	b := newBackend(t)
	host := loggingHost{b.runtime, b.logger}
	b.runtime.Instance.EnvdToken = network.NewSecret(marker + "-envd")
	routes, statuses := map[string]bool{}, map[int]bool{}
	admin := b.replica(func(s *setup) {
		s.sandboxes.SupportsMCP = true
		s.sandboxes.Runtime, s.sandboxes.Retry.Attempts = host, 1
		s.sandboxes.SealKeys = []network.Secret{network.NewSecret(strings.Repeat(marker, 6))}
		s.sandboxes.OnEvent = func(_ context.Context, e sandbox.Event) { host.show(e) }
		s.handler.TokenKey = s.sandboxes.SealKeys[0]
		s.handler.OnResponse = func(_ *http.Request, route string, status int, _ time.Duration) {
			routes[route], statuses[status] = true, true
		}
		host.show(s.sandboxes, s.handler)
	})
	host.show(admin.handler, admin.sandboxes)
	user, secrets := admin.newKey("red"), []string{marker, adminToken}
	secrets = append(secrets, user.token)

	failWith := func(fail func(sandbox.Sandbox) error) {
		b.runtime.Before = func(_ context.Context, _ sandboxtest.Call, sb sandbox.Sandbox) error { return fail(sb) }
	}
	for _, fault := range []func(*client){
		func(*client) {},
		func(c *client) { c.token = "e2b_" + marker },
		func(*client) { failWith(func(sb sandbox.Sandbox) error { return fmt.Errorf("cannot run %+v", sb) }) },
		func(*client) { failWith(func(sb sandbox.Sandbox) error { panic(sb) }) },
		func(*client) { b.keys.Hook = hookstore.Failing("", errFault) },
		func(*client) { b.store.Hook = hookstore.Failing("Update", sandbox.ErrConflict) },
		func(*client) {
			b.store.Hook = func(call hookstore.Call, _ func() error) error { return fmt.Errorf("cannot do %#v", call) }
		},
	} {
		for _, spoiler := range spoilers {
			b.runtime.Before, b.store.Hook, b.keys.Hook = nil, nil, nil
			created, c := user.send("POST /sandboxes", create).want(201), user
			secrets = append(secrets, created.text("trafficAccessToken"))
			fault(&c)
			for _, r := range requests {
				resp := c.send(strings.Replace(r.request, "%", "/sandboxes/"+created.text("sandboxID"), 1), spoiler.Replace(r.body))
				assert.NotContains(t, resp.Body.String(), marker+"-password")
				if resp.Code >= 400 {
					host.show(resp.Body.String())
				}
			}
			host.show(admin.sandboxes.Reconcile(t.Context()))
		}
	}

	require.Len(t, routes, len(requests))
	require.Equal(t, []int{200, 201, 204, 400, 401, 404, 409, 500, 503}, slices.Sorted(maps.Keys(statuses)))
	require.Contains(t, b.log.String(), "[redacted]")
	for _, secret := range secrets {
		if at := strings.Index(b.log.String(), secret); at >= 0 {
			t.Errorf("the log has a secret: %s", b.log.String()[max(0, at-300):at+len(secret)])
		}
	}
}
