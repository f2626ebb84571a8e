package ingress

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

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

// CheckAgentToken replaces [CheckToken] on [network.AgentPort], for a sandbox that
// has an envdAccessToken. It returns nil if r has that token in X-Access-Token, or
// is a file URL that an SDK signed with it. Like CheckToken, it refuses the agent's
// control routes, and an empty token matches nothing.
func CheckAgentToken(r *http.Request, token network.Secret) error {
	switch sent := r.Header.Values(agentTokenHeader); {
	case targetsControlRoute(r, network.AgentPort):
		return errControlRoute
	case token.IsZero():
	case len(sent) == 1 && token.Equal(network.NewSecret(sent[0])), isSignedFileURL(r, token):
		return nil
	}
	return errAgentToken
}

// isSignedFileURL checks a URL from the SDKs' downloadUrl or uploadUrl.
func isSignedFileURL(r *http.Request, token network.Secret) bool {
	if r.URL == nil || r.URL.Path != "/files" && withoutPrefix(r.URL.Path) != "/files" {
		return false
	}
	query := r.URL.Query()
	for _, name := range [...]string{"path", "username", "signature_expiration"} {
		if len(query[name]) > 1 { // the agent might use another one than was signed
			return false
		}
	}
	suffix := ":" + query.Get("username") + ":" + token.Reveal()
	if expiration := query.Get("signature_expiration"); expiration != "" {
		if seconds, err := strconv.ParseInt(expiration, 10, 64); err != nil || seconds < time.Now().Unix() {
			return false
		}
		suffix += ":" + expiration
	}
	signs := func(operation string) bool {
		sum := sha256.Sum256([]byte(query.Get("path") + ":" + operation + suffix))
		return hmac.Equal([]byte(query.Get("signature")), []byte("v1_"+base64.RawStdEncoding.EncodeToString(sum[:])))
	}
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		return signs("read")
	case http.MethodPost:
		return signs("write")
	}
	return r.Method == http.MethodOptions && (signs("read") || signs("write")) // a browser's preflight
}

// limitAgentUpgrade removes an offer to switch to any protocol but WebSocket.
// After a switch to h2c, the client could request control routes unchecked.
func limitAgentUpgrade(h http.Header) {
	if !strings.EqualFold(strings.Join(h.Values("Upgrade"), ","), "websocket") {
		h.Del("Upgrade")
	}
}
