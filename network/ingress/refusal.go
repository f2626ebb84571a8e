package ingress

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"strings"
)

// refusal is the body of the gate's own answers.
type refusal struct {
	SandboxID string `json:"sandboxId"`
	Message   string `json:"message"`
	Code      int    `json:"code"`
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

// refuse answers with a page if a browser is navigating, and otherwise in JSON.
func refuse(w http.ResponseWriter, r *http.Request, t target, status int, message string) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if strings.Contains(r.Header.Get("Accept"), "text/html") {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(status)
		_, _ = fmt.Fprintf(w, refusalPage, status, http.StatusText(status), html.EscapeString(message), html.EscapeString(t.id))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(refusal{SandboxID: t.id, Message: message, Code: status})
}
