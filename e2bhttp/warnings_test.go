package e2bhttp_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

const noEffect = `{"allowOut":["203.0.113.7"],"denyOut":[]}`

func TestACreateReturnsItsWarnings(t *testing.T) {
	api := newAPI(t)
	for _, route := range []string{"POST /sandboxes", "POST /v2/sandboxes"} {
		warnings := decoded[wire.Connection](api.send(route, withNetwork(noEffect)).want(201)).NetworkWarnings
		require.Len(t, warnings, 1)
		assert.Equal(t, network.CodeNoEffect, warnings[0].Code)
		assert.Contains(t, warnings[0].String(), "network.allowOut: restricts nothing")
		for _, body := range []string{baseBody, withNetwork(onlyPyPI)} {
			assert.Empty(t, api.send(route, body).want(201).field("networkWarnings"))
		}
	}
}

func TestAPreviewAndAnUpdateGiveTheSameWarnings(t *testing.T) {
	onBothHandlers(t, noLogs, "", func(t *testing.T, api networkAPI) {
		for body, want := range map[string][]string{noEffect: {"no_effect allowOut"}, onlyPyPI: nil, `{}`: nil} {
			var previewed []string
			for _, warning := range decoded[connlog.Changes](api.send("POST "+api.path+"/preview", body).want(200)).Warnings {
				previewed = append(previewed, wire.FormatWarning(warning))
			}
			assert.Equal(t, want, previewed, body)
			assert.Equal(t, want, api.send("PUT "+api.path, body).want(204).Header().Values("Network-Warning"), body)
		}
		assert.Empty(t, api.stranger.send("PUT "+api.path, noEffect).want(404).Header().Values("Network-Warning"))
	})
}

func TestWarningsAreBoundedAndSafeAsHeaders(t *testing.T) {
	var blocked []string
	for i := range 1000 {
		blocked = append(blocked, fmt.Sprintf(`"10.0.%d.%d"`, i/256, i%256))
	}
	many := `{"denyOut":[` + strings.Join(blocked, ",") + `]}`
	assert.Len(t, decoded[wire.Connection](newAPI(t).send("POST /sandboxes", withNetwork(many)).want(201)).NetworkWarnings, 20)
	onBothHandlers(t, noLogs, "", func(t *testing.T, api networkAPI) {
		assert.Len(t, api.send("PUT "+api.path, many).want(204).Header().Values("Network-Warning"), 20)
		header := api.send("PUT "+api.path, `{"denyOut":["0.0.0.0/0"],"rules":{"bücher.example":[{"transform":{"headers":{"A":"b"}}}]}}`).want(204).Header()
		assert.Equal(t, []string{`rule_unreachable rules["b%C3%BCcher.example"]`}, header.Values("Network-Warning"))
	})
}

func TestBrowsersCanReadWarnings(t *testing.T) {
	const body = noEffect
	exposed := func(r response) int {
		return strings.Count(strings.Join(r.want(204).Header().Values("Access-Control-Expose-Headers"), ","), "Network-Warning")
	}
	withCORS := newAPI(t, func(s *setup) { s.handler.CORSOrigins = []string{appOrigin} })
	assert.Equal(t, 1, exposed(withCORS.send("PUT "+withCORS.create("")+"/network", body, "Origin", appOrigin)))

	onBothHandlers(t, noLogs, "", func(t *testing.T, api networkAPI) {
		assert.Zero(t, exposed(api.send("PUT "+api.path, body)))
		inner := api.handler
		api.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Access-Control-Allow-Origin", appOrigin)
			inner.ServeHTTP(w, r)
		})
		assert.Equal(t, 1, exposed(api.send("PUT "+api.path, body)), "behind the host's own middleware")
	})
}
