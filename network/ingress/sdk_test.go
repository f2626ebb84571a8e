package ingress_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/ingress"
)

// The SDK reaches Dial only if the header that it sends satisfies AgentToken.
func TestSDKTellsAClosedPortFromAMissingSandbox(t *testing.T) {
	g := newProxy(t)
	g.sandboxes.Store("abc", ingress.Sandbox{
		Ingress: private, AgentToken: network.NewSecret("agent-token"),
		Dial: func(context.Context, uint16) (net.Conn, error) { return nil, errors.New("connection refused") },
	})
	noAPI := serve(t, http.NotFound)
	output := sdktest.Run(t, "2.62.1", "testdata/closed_port.cjs", noAPI.URL, "e2b_0123456789abcdef0123456789abcdef01234567", "PROXY_URL="+g.URL)
	require.Regexp(t, `(?m)^abc SandboxUnreachableError .*The sandbox is running but envd inside it could not be reached`, output)
	require.Regexp(t, `(?m)^gone SandboxNotRunningError `, output)
}
