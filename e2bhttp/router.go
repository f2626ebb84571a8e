package e2bhttp

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
)

// route is one operation of the API.
type route struct {
	pattern string                          // "METHOD /path"
	serve   func(*Handler, *exchange) error // nil if the route is unsupported

	method   string
	segments []string // an empty segment matches any ID
}

func newRoute(pattern string, serve func(*Handler, *exchange) error) route {
	method, path, _ := strings.Cut(pattern, " /")
	r := route{pattern: pattern, serve: serve, method: method, segments: strings.Split(path, "/")}
	for i, segment := range r.segments {
		if strings.HasPrefix(segment, "{") {
			r.segments[i] = ""
		}
	}
	return r
}

// match reports whether the segments of an escaped path fit the route, and
// returns the last ID among them.
func (r *route) match(segments []string) (id string, ok bool) {
	for i, want := range r.segments {
		if want != "" && want != segments[i] || segments[i] == "" {
			return "", false
		} else if want == "" {
			id = segments[i]
		}
	}
	id, err := url.PathUnescape(id)
	return id, err == nil
}

// router finds the route of a request. An http.ServeMux does not fit: it
// reports unknown paths and methods in plain text, it redirects, and it must be
// told its prefix.
type router struct {
	byLength [][]route // indexed by the number of segments
	prefixes []string  // nil means any
}

func newRouter(routes []route, prefixes []string) router {
	var rt router
	// Literal segments go first, so that /sandboxes/metrics is not read as a sandbox ID.
	slices.SortStableFunc(routes, func(a, b route) int { return strings.Count(a.pattern, "{") - strings.Count(b.pattern, "{") })
	for _, r := range routes {
		for len(rt.byLength) <= len(r.segments) {
			rt.byLength = append(rt.byLength, nil)
		}
		rt.byLength[len(r.segments)] = append(rt.byLength[len(r.segments)], r)
	}
	for _, prefix := range prefixes {
		rt.prefixes = append(rt.prefixes, strings.TrimSuffix("/"+strings.Trim(prefix, "/"), "/"))
	}
	return rt
}

// find returns the route of a request and the ID in its path. It tries the
// shortest prefix first.
func (rt *router) find(w http.ResponseWriter, r *http.Request) (*route, string, error) {
	path, method := r.URL.EscapedPath(), r.Method
	if !strings.HasPrefix(path, "/") {
		path = "/" + path // a prefix was stripped together with its trailing slash
	}
	if method == http.MethodHead {
		method = http.MethodGet
	}
	start := len(path)
	for n := 1; n < len(rt.byLength) && start > 0; n++ {
		start = strings.LastIndexByte(path[:start], '/')
	}

	var unserved *route
	for segments := strings.Split(path[start+1:], "/"); len(segments) > 0; start, segments = start+1+len(segments[0]), segments[1:] {
		if rt.prefixes != nil && !slices.Contains(rt.prefixes, path[:start]) {
			continue
		}
		// A served route can still start where an unsupported one has an ID:
		// "/templates/sandboxes" lists sandboxes if the prefix is "/templates".
		if unserved != nil && unserved.segments[len(unserved.segments)-len(segments)] != "" {
			continue
		}
		switch found, id, allowed := rt.lookup(method, segments); {
		case found != nil && found.serve != nil:
			return found, id, nil
		case unserved != nil:
		case found != nil:
			unserved = found
		case allowed != nil:
			return nil, "", wrongMethod(w, r, strings.Join(allowed, ", "))
		}
	}
	if unserved != nil {
		return unserved, "", nil
	}
	return nil, "", &Error{
		Status: http.StatusNotFound, Code: "route_not_found",
		Message: fmt.Sprintf("this server has no route %s; check the API's URL, and remove any trailing slash", quote.Short(path)),
	}
}

// lookup returns the route for a method and a path without its prefix. If there
// is none, it returns the methods that are served for the path.
func (rt *router) lookup(method string, segments []string) (found *route, id string, allowed []string) {
	routes := rt.byLength[len(segments)]
	for i := range routes {
		r := &routes[i]
		if id, ok := r.match(segments); ok && r.method == method {
			return r, id, nil
		} else if ok && r.serve != nil {
			allowed = append(allowed, r.method)
		}
	}
	return nil, "", allowed
}

// unsupportedRouteError is a 501 that is not a fault of the server.
type unsupportedRouteError struct{ error }

func (e unsupportedRouteError) Unwrap() error { return e.error }

func unsupported(message string) error {
	return unsupportedRouteError{&Error{Status: http.StatusNotImplemented, Code: "unsupported", Message: message}}
}
