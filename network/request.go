package network

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
)

const maxRequestEntryBytes, maxMethods, maxMethodBytes = 2048, 16, 32

// requestPattern is the HTTP requests that one entry allows.
type requestPattern struct {
	methods []string // nil means any
	tls     bool
	path    pathPattern
}

func (r *requestPattern) matches(method string, path *requestPath) bool {
	return !r.lacksMethod(method) && r.path.matches(path)
}

func (r *requestPattern) lacksMethod(method string) bool {
	return r.methods != nil && !slices.Contains(r.methods, method)
}

func (r *requestPattern) intersect(other *requestPattern) (*requestPattern, bool) {
	both := requestPattern{methods: r.methods, tls: r.tls}
	if r.methods == nil {
		both.methods = other.methods
	} else if other.methods != nil {
		both.methods = slices.DeleteFunc(slices.Clone(r.methods), func(method string) bool { return !slices.Contains(other.methods, method) })
	}
	var overlap bool
	both.path, overlap = r.path.intersect(other.path)
	return &both, overlap && r.tls == other.tls && (both.methods == nil || len(both.methods) > 0)
}

// text returns the entry for these requests to a host and port.
func (r *requestPattern) text(host string, port uint16) string {
	methods := "*"
	if r.methods != nil {
		methods = strings.Join(r.methods, ",")
	}
	return methods + " " + origin(r.tls, host, port) + r.path.text()
}

func origin(tls bool, host string, port uint16) string {
	scheme, usual := "http://", uint16(httpPort)
	if tls {
		scheme, usual = "https://", httpsPort
	}
	if port == usual {
		return scheme + host
	}
	return fmt.Sprintf("%s%s:%d", scheme, host, port)
}

// parseRequestEntry reads "METHODS scheme://host[:port]/path".
func parseRequestEntry(text string) (entry, error) {
	before, rest, isURL := strings.Cut(text, "://")
	words := strings.FieldsFunc(before, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if !isURL || len(words) < 2 {
		return entry{}, errOtherKind
	}
	request := &requestPattern{}
	var ok bool
	if request.methods, ok = parseMethods(words[:len(words)-1]); !ok {
		return entry{}, errOtherKind
	}
	if err := request.checkMethods(); err != nil {
		return entry{}, err
	}
	e := entry{ports: onePort(httpPort), request: request}
	switch scheme := strings.ToLower(words[len(words)-1]); {
	case len(text) > maxRequestEntryBytes/3 && len(escapeSegment(text)) > maxRequestEntryBytes:
		return entry{}, fmt.Errorf(`is longer than %d bytes; shorten the path, and end it with "/*"`, maxRequestEntryBytes)
	case scheme == "https":
		e.ports, request.tls = onePort(httpsPort), true
	case scheme != "http":
		return entry{}, errors.New("has a scheme other than http and https, which are the only ones with methods; use one of those")
	}
	end := strings.IndexAny(rest+"/", "/?#")
	if err := e.readAuthority(rest[:end]); err != nil {
		return entry{}, err
	}
	path, query := rest[end:], ""
	if i := strings.IndexAny(path, "?#"); i >= 0 {
		path, query = path[:i], path[i:]
	}
	if path == "" {
		request.path = pathPattern{rest: true}
		return entry{}, fmt.Errorf("has no path; write %q", e.canonical())
	}
	var err error
	switch request.path, err = parsePath(path); {
	case errors.Is(err, errPartialWildcard):
		return entry{}, fmt.Errorf("%w; write %q, which is wider", err, e.canonical())
	case err != nil:
		return entry{}, err
	case query != "":
		return entry{}, fmt.Errorf("has a query or fragment, and only the path is matched; write %q", e.canonical())
	}
	return e, nil
}

func isNotMethodLetter(r rune) bool { return (r < 'A' || r > 'Z') && r != '-' && r != '_' }

func parseMethods(words []string) (methods []string, ok bool) {
	methods = words[:0:len(words)]
	for _, word := range words {
		word = strings.ToUpper(word)
		if len(methods) >= maxMethods || len(word) > maxMethodBytes || word != "*" && (strings.ContainsFunc(word, isNotMethodLetter) || !isLetterOrDigit(word[0])) {
			return nil, false
		}
		methods = appendNew(methods, word)
	}
	if slices.Contains(methods, "*") {
		return nil, true
	}
	return methods, true
}

// readAuthority reads the host and port of a request entry.
func (e *entry) readAuthority(authority string) (err error) {
	if strings.Contains(authority, "@") {
		return errors.New("has credentials in it; remove them, and set them with a header rule")
	}
	host, port, hasPort := strings.Cut(authority, ":")
	if strings.HasPrefix(host, "[") || isRange(host) {
		return errors.New("has an address, and requests are matched by name; write the server's name")
	}
	if e.pattern, err = parsePattern(host); err != nil {
		return fmt.Errorf("has a host that %w", err)
	}
	if hasPort {
		e.ports = onePort(parsePort(port))
	}
	switch number := e.ports.First; {
	case number == 0:
		return errors.New(`has a bad port; after ":" write one number from 1 to 65535`)
	case number == httpPort && e.request.tls, number == httpsPort && !e.request.tls:
		return errors.New("has a scheme that does not fit its port; port 80 is http and port 443 is https, so remove the port")
	}
	return nil
}

// checkMethods refuses a method that no server knows, such as "GTE", and the
// methods that no gateway passes on.
func (r *requestPattern) checkMethods() error {
	for _, method := range r.methods {
		if slices.Contains(commonMethods, method) {
			continue
		}
		if method == "CONNECT" || method == "TRACE" || method == "TRACK" {
			return fmt.Errorf("has the method %s, which is never passed on; remove it", method)
		}
		if method == "ANY" || method == "ALL" {
			return errors.New(`has a word for every method; use "*" for that`)
		}
		for _, common := range commonMethods {
			if max(len(method)-len(common), len(common)-len(method)) > 1 || !strings.Contains(common, method[:1]) && !strings.Contains(common, method[len(method)-1:]) {
				continue // spares the comparison for most methods
			}
			if jsonscan.WithinEdits(method, common, 1) || isAnagram(method, common) {
				return fmt.Errorf("has the unknown method %s; use %s", method, common)
			}
		}
	}
	return nil
}

var commonMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

func isAnagram(a, b string) bool {
	return len(a) == len(b) && !strings.ContainsFunc(a, func(r rune) bool { return strings.Count(a, string(r)) != strings.Count(b, string(r)) })
}
