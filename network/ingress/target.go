package ingress

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network/internal/httpproxy"
)

const (
	idHeader   = "E2b-Sandbox-Id"
	portHeader = "E2b-Sandbox-Port"
	pathPrefix = "/kruise/"
	maxIDBytes = 253
)

// target is the sandbox and port that a request names.
type target struct {
	id   string
	port uint16
	// rest is the escaped path to forward, if the path named the target.
	rest string
}

// parseTarget reads the target of r. An empty domain matches any domain.
func parseTarget(r *http.Request, domain string) (target, error) {
	host := hostname(r.Host)
	label, parent, _ := strings.Cut(host, ".")
	inDomain := parent != "" && (domain == "" || parent == domain)

	// A sandbox's own host is a browser origin. A header or path must not serve
	// another sandbox's pages on that origin, or give that sandbox its cookies.
	if port, id, ok := strings.Cut(label, "-"); ok && inDomain && isDigits(port) {
		return newTarget("the host", id, port)
	}

	hasHeaders := len(r.Header[idHeader])+len(r.Header[portHeader]) > 0
	if hasHeaders && (host == "localhost" || label == "sandbox" && inDomain || isAddress(host)) {
		return headerTarget(r)
	}
	if path := httpproxy.RawPath(r.URL); strings.HasPrefix(path, pathPrefix) {
		return pathTarget(path)
	}
	return target{}, fmt.Errorf("the host %s names no sandbox; use {port}-{id}.%[2]s, or sandbox.%[2]s with the headers %s and %s, or the path /kruise/{id}/{port}/",
		quote.Short(r.Host), cmp.Or(domain, "{domain}"), idHeader, portHeader)
}

func headerTarget(r *http.Request) (target, error) {
	for _, name := range []string{idHeader, portHeader} {
		if n := len(r.Header[name]); n != 1 {
			return target{}, fmt.Errorf("the header %s is sent %d times; send %s and %s once each", name, n, idHeader, portHeader)
		}
	}
	named, err := newTarget("the headers", r.Header.Get(idHeader), r.Header.Get(portHeader))
	if err != nil {
		return target{}, err
	}
	// SDKs send the headers together with OpenKruise's path. A path that names
	// another target belongs to the application.
	if byPath, err := pathTarget(httpproxy.RawPath(r.URL)); err == nil && byPath.id == named.id && byPath.port == named.port {
		return byPath, nil
	}
	return named, nil
}

// pathTarget splits the path while it is escaped, so that %2F stays data.
func pathTarget(path string) (target, error) {
	path, ok := strings.CutPrefix(path, pathPrefix)
	if !ok {
		return target{}, fmt.Errorf("the path does not start with %s", pathPrefix)
	}
	id, path, _ := strings.Cut(path, "/")
	port, rest, _ := strings.Cut(path, "/")
	t, err := newTarget("the path /kruise/{id}/{port}/", id, port)
	if err != nil {
		return target{}, err
	}
	t.rest = "/" + rest
	return t, nil
}

func newTarget(source, id, port string) (target, error) {
	if !isID(id) {
		return target{}, fmt.Errorf("%s in %s is not a sandbox ID; write the sandboxID that the API returned", quote.Short(id), source)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return target{}, fmt.Errorf("%s in %s is not a port; write a number from 1 to 65535", quote.Short(port), source)
	}
	return target{id: id, port: uint16(number)}, nil
}

// isID accepts only text that is harmless in the file name, URL or query that a
// host's Find may build from it.
func isID(text string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return text != "" && len(text) <= maxIDBytes && text[0] != '.' && strings.Trim(text, allowed) == ""
}

func isDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// hostname returns a Host header in lower case, with no port, brackets or final
// dot. Unlike network.NormalizeHost it keeps addresses, and labels too long for DNS.
func hostname(host string) string {
	return strings.ToLower(strings.TrimSuffix((&url.URL{Host: host}).Hostname(), "."))
}
