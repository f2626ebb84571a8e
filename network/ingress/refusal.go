package ingress

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"strings"
)

// refusal is the body of an error response that the proxy itself writes.
type refusal struct {
	SandboxID string `json:"sandboxId"`
	Message   string `json:"message"`
	Port      uint16 `json:"port,omitempty"`
	Code      int    `json:"code"`
}

func (t target) refusal(status int, message string) refusal {
	return refusal{SandboxID: t.id, Message: message, Code: status}
}

// closedPort must contain the words "port is not open". The SDKs look for them
// to tell a closed port from a sandbox that is gone.
func closedPort(t target, sb Sandbox) refusal {
	message := fmt.Sprintf("the sandbox is running but port is not open; start a server that listens on port %d on all addresses", t.port)
	if sb.usesTLS(t.port) {
		message += " and uses TLS, because the port is in httpsPorts"
	}
	return refusal{SandboxID: t.id, Message: message, Port: t.port, Code: http.StatusBadGateway}
}

const refusalPage = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>%[1]d %[2]s</title>
<h1>%[1]d %[2]s</h1>
<p>%[3]s</p>
<p><code>%[4]s</code></p>
</html>
`

// refuse writes body as a page if a browser is navigating, and otherwise as JSON.
func (h *handler) refuse(w http.ResponseWriter, r *http.Request, body refusal) {
	// After a failed preflight, a script could see only a network error.
	if h.cors.Preflight(w, r) {
		return
	}
	h.cors.SetHeaders(w.Header(), r)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if strings.Contains(r.Header.Get("Accept"), "text/html") {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(body.Code)
		_, _ = fmt.Fprintf(w, refusalPage, body.Code, http.StatusText(body.Code), html.EscapeString(body.Message), html.EscapeString(body.SandboxID))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(body.Code)
	_ = json.NewEncoder(w).Encode(body)
}
