package e2bhttp

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
)

// route is one operation. A ServeMux would not do: it answers unknown paths and
// methods in plain text, redirects, and has to be told its prefix.
type route struct {
	pattern string // "METHOD /path"
	serve   func(*Handler, *exchange) error

	method, before, after string // the path is before, an ID if hasID, and after
	hasID                 bool
}

func newRoute(pattern string, serve func(*Handler, *exchange) error) route {
	r := route{pattern: pattern, serve: serve}
	r.method, r.before, _ = strings.Cut(pattern, " ")
	r.before, r.after, r.hasID = strings.Cut(r.before, "{")
	_, r.after, _ = strings.Cut(r.after, "}")
	return r
}

func sandboxRoutes() []route {
	return []route{
		newRoute("PUT /sandboxes/{sandboxID}/network", (*Handler).updateNetwork),
		newRoute("GET /sandboxes/{sandboxID}", (*Handler).get),
		newRoute("DELETE /sandboxes/{sandboxID}", (*Handler).kill),
		newRoute("POST /sandboxes", (*Handler).createV1),
		newRoute("POST /v2/sandboxes", (*Handler).createV2),
		newRoute("GET /sandboxes", (*Handler).listV1),
		newRoute("GET /v2/sandboxes", (*Handler).listV2),
		newRoute("POST /sandboxes/{sandboxID}/network/explain", (*Handler).explain),
		newRoute("POST /sandboxes/{sandboxID}/timeout", (*Handler).setTimeout),
		newRoute("POST /sandboxes/{sandboxID}/pause", (*Handler).pause),
		newRoute("POST /sandboxes/{sandboxID}/resume", (*Handler).resume),
		newRoute("POST /sandboxes/{sandboxID}/connect", (*Handler).connectV1),
		newRoute("POST /v2/sandboxes/{sandboxID}/connect", (*Handler).connectV2),
	}
}

func keyRoutes() []route {
	return []route{
		newRoute("POST /api-keys", (*Handler).createKey),
		newRoute("GET /api-keys", (*Handler).listKeys),
		newRoute("GET /api-keys/compatible", (*Handler).compatibleKey),
		newRoute("DELETE /api-keys/{apiKeyID}", (*Handler).deleteKey),
	}
}

// match reports whether an escaped path is the route's, and returns its ID.
func (r *route) match(path string) (id string, ok bool) {
	rest, ok := strings.CutPrefix(path, r.before)
	if !ok || !r.hasID {
		return "", ok && rest == ""
	}
	if id, ok = strings.CutSuffix(rest, r.after); !ok || id == "" || strings.Contains(id, "/") {
		return "", false
	}
	id, err := url.PathUnescape(id)
	return id, err == nil
}

// find returns the route of a request, and the ID in its path. The shortest
// prefix after which the path is a route's decides.
func (h *Handler) find(w http.ResponseWriter, r *http.Request) (*route, string, error) {
	path, method := r.URL.EscapedPath(), r.Method
	if !strings.HasPrefix(path, "/") {
		path = "/" + path // a prefix was stripped with its final slash
	}
	if method == http.MethodHead {
		method = http.MethodGet
	}
	for start := range len(path) {
		if path[start] != '/' || h.prefixes != nil && !slices.Contains(h.prefixes, path[:start]) {
			continue
		}
		var others []string
		for i := range h.routes {
			route := &h.routes[i]
			if id, ok := route.match(path[start:]); ok && route.method == method {
				return route, id, nil
			} else if ok {
				others = append(others, route.method)
			}
		}
		if others != nil {
			return nil, "", wrongMethod(w, r, strings.Join(others, ", "))
		}
	}
	return nil, "", &Error{
		Status: http.StatusNotFound, Code: "route_not_found",
		Message: fmt.Sprintf("this server has no route %s; check the API's URL, and drop any final slash", quote.Short(path)),
	}
}
