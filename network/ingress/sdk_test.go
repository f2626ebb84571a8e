package ingress_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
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

func TestURLsThatTheSDKSignsPassWithoutAHeader(t *testing.T) {
	noAPI := serve(t, http.NotFound)
	output := sdktest.Run(t, "2.62.1", "testdata/signed_urls.cjs", noAPI.URL, "e2b_0123456789abcdef0123456789abcdef01234567", "PROXY_URL="+noAPI.URL)
	urls := regexp.MustCompile(`(?m)^(valid|invalid) (\S+) (\S+)$`).FindAllStringSubmatch(output, -1)
	require.Len(t, urls, 9, output)
	for _, url := range urls {
		r := httptest.NewRequest(url[2], url[3], nil)
		require.Equal(t, url[1] == "valid", ingress.CheckAgentToken(r, network.NewSecret("agent-token")) == nil, url[0])
		require.Error(t, ingress.CheckAgentToken(r, network.NewSecret("another token")), url[0])
	}
}
