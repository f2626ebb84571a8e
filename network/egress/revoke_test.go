package egress_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

func TestAWebSocketEndsWithTheRuleThatOpenedIt(t *testing.T) {
	const value = secret + " ${e2b.secrets.a}"
	for name, update := range map[string]string{
		"removed":           only(svc),
		"other text":        with(only(svc), rule(svc, "new ${e2b.secrets.a}")),
		"other placeholder": with(only(svc), rule(svc, secret+" ${e2b.secrets.b}")),
		"name denied":       with(closed, rule(svc, value)),
	} {
		for _, keep := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, KeepOpenFlows %v", name, keep), func(t *testing.T) {
				_, x := newRulesWorld(t, func(o *egress.Options) {
					o.KeepOpenFlows = keep
					o.ResolvePlaceholder = func(context.Context, string, network.Placeholder) (network.Secret, error) {
						return network.NewSecret(secret), nil
					}
				})
				x.serveHTTPS(svcIP, http2, x.site, websocket.Handler(func(ws *websocket.Conn) { echo(ws) }).ServeHTTP)
				x.put(with(only(svc), rule(svc, value)))
				config, err := websocket.NewConfig("wss://"+svc+"/", "https://"+svc)
				require.NoError(t, err)
				ws, err := websocket.NewClient(config, x.dialTLS(svcIP))
				require.NoError(t, err)

				x.put(with(only(svc, "other.test"), rule("*.example.org", value, "other.test", "new")))
				require.NoError(t, echoes(ws, ping), "the name still has the same headers")
				x.put(update)
				require.Error(t, echoes(ws, ping))
				eventually(t, func(c *assert.CollectT) { assert.Len(c, x.events.all(), 2) })
				assert.False(t, x.events.all()[1].Decision.Allowed)
			})
		}
	}
}

func TestAStreamedResponseEndsWithTheRuleThatOpenedIt(t *testing.T) {
	ended, more := make(chan struct{}, 1), make(chan struct{})
	stream := func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Context().Done():
			ended <- struct{}{}
		case <-more:
		}
	}
	defer close(more)
	withEachProtocol(t, stream, func(t *testing.T, x *web, g *guest, _, _ string) {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+svc+"/", nil)
		require.NoError(t, err)
		response, err := g.transport.RoundTrip(r)
		require.NoError(t, err)
		defer response.Body.Close()
		x.put(only(svc))
		receive(t, ended)
		_, err = io.ReadAll(response.Body)
		require.Error(t, err)
		x.requireEvent(event(svcIP+":443", svc, false, egress.ReasonRerouted, ""))
	})
}
