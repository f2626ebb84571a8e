package ingress

import (
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// agentTokenHeader is where the SDKs send the agent's own token.
const agentTokenHeader = "X-Access-Token"

var (
	errControlRoute = errors.New("this route of the sandbox's agent is reserved for the control plane, and is not available through the sandbox's URL")
	errAgentToken   = errors.New("the header X-Access-Token is missing or wrong; send this sandbox's envdAccessToken, once")
)

// targetsControlRoute reports whether r is for one of the routes with which the
// platform configures, freezes or replaces the agent.
func targetsControlRoute(r *http.Request, port uint16) bool {
	if port != network.AgentPort || r.URL == nil {
		return false
	}
	decoded := r.URL.Path
	if r.URL.Opaque != "" { // a target such as "http:init"
		decoded, _ = url.PathUnescape(r.URL.Opaque)
	}
	// A host's own proxy may remove OpenKruise's prefix after this check, and may
	// clean the path before it does so.
	return isControlPath(decoded) || isControlPath(withoutPrefix(decoded)) || isControlPath(withoutPrefix(path.Clean(decoded)))
}

func withoutPrefix(decoded string) string {
	t, _ := pathTarget(decoded)
	return t.rest
}

// isControlPath matches every spelling that a router could accept, because the
// agent is not always E2B's own.
func isControlPath(decoded string) bool {
	if end := strings.IndexAny(decoded, ";#?\x00"); end >= 0 && isControlPath(decoded[:end]) {
		return true
	}
	return isControlRoute(decoded) || isControlRoute(strings.ReplaceAll(decoded, `\`, "/"))
}

func isControlRoute(decoded string) bool {
	switch strings.ToLower(path.Clean("/" + decoded)) {
	case "/init", "/upgrade", "/freeze", "/unfreeze", "/fsfreeze", "/fsthaw", "/collapse":
		return true
	}
	return false
}

// checkAgentToken enforces [Sandbox.AgentToken].
func checkAgentToken(r *http.Request, port uint16, token network.Secret) error {
	if port != network.AgentPort || token.IsZero() {
		return nil
	}
	if sent := r.Header.Values(agentTokenHeader); len(sent) != 1 || !token.Equal(network.NewSecret(sent[0])) {
		return errAgentToken
	}
	return nil
}

// limitAgentUpgrade removes an offer to switch to any protocol but WebSocket.
// After a switch to h2c, the client could request control routes unchecked.
func limitAgentUpgrade(h http.Header) {
	if !strings.EqualFold(strings.Join(h.Values("Upgrade"), ","), "websocket") {
		h.Del("Upgrade")
	}
}
