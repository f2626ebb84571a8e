package httpdiff

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// oddTargets come first. Random ones follow.
var oddTargets = []string{
	"/", "*", "//x", "//", "/a|b", "/o/logs%2Fa|b", "//a%2Fb|c", "///é?é", "/?", "/a??", "/%7e%7E~", "/a/../b/./c", "/a#b",
	`/a\b"c`, "/{x}^`<>", "/\xff\x80", "/a;b=c?x=1;y=%zz&&", "/*", "/@scope%2fname", "//user@host:1/[x]|",
}

var targetParts = []string{"/", "/", "a", "%2F", "%2f", "%20", "%25", "|", "é", "..", ";", "?", "+", "{", "#", ":", "*", "\\"}

type generator struct {
	*rand.Rand
	Options
}

func generate(o Options) []exchange {
	g := generator{rand.New(rand.NewPCG(o.Seed, 1)), o}
	cases := make([]exchange, cmp.Or(o.Count, 200))
	for i := range cases {
		request := g.request(i)
		cases[i] = exchange{request, g.response(request)}
	}
	return cases
}

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g generator) someOf(all http.Header) http.Header {
	header := http.Header{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if g.oneIn(3) {
			header[name] = all[name]
		}
	}
	return header
}

func (g generator) body() string {
	return strings.Repeat("<html>\r\n0\r\n\r\n", pick(g, 0, 0, 1, 3, 700))
}

func (g generator) addTrailers(m *Message, declare bool) {
	m.Trailer = http.Header{"X-Sum": {"1", "2"}}
	if declare {
		m.Header.Set("Trailer", "X-Sum")
	}
}

func (g generator) request(i int) Message {
	m := Message{Method: pick(g, "GET", "GET", "HEAD", "POST", "POST", "PUT", "DELETE", "PROPFIND"), Target: "/", Host: g.Host}
	if i < len(oddTargets) {
		m.Target = oddTargets[i]
	} else {
		for range g.IntN(8) {
			m.Target += pick(g, targetParts...)
		}
	}
	if m.Target == "*" {
		m.Method = http.MethodOptions
	}
	m.Header = g.someOf(http.Header{
		"User-Agent": {"client/1"}, "Accept-Encoding": {"br"}, "Content-Type": {"application/grpc"}, "Te": {"trailers"},
		"X-Twice": {"a", "b, c"}, "X-Empty": {""}, "X-Text": {"é  \t\"x\""}, "Authorization": {"Basic eDp5"}, "Range": {"bytes=0-"},
	})
	maps.Copy(m.Header, g.Header)
	m.Header.Set(caseHeader, strconv.Itoa(i))

	switch g.IntN(3) {
	case 0:
		m.OneFrame = true
	case 1:
		m.Body = g.body()
		// With these methods only, net/http can send a length of 0 over HTTP/2.
		if m.Body == "" && g.ServerHTTP2 && m.Method != http.MethodPost && m.Method != http.MethodPut {
			m.Body = "x"
		}
		m.Header.Set("Content-Length", strconv.Itoa(len(m.Body)))
		if g.ClientHTTP2 && m.Body != "" && g.oneIn(3) {
			g.addTrailers(&m, true)
		}
	default:
		if m.Body = g.body(); g.oneIn(2) {
			// The HTTP/2 server of net/http hides undeclared trailers from a handler.
			g.addTrailers(&m, g.ClientHTTP2 || g.oneIn(2))
		}
	}
	return m
}

func (g generator) response(request Message) Message {
	m := Message{Status: pick(g, 200, 200, 200, 200, 204, 206, 302, 304, 404, 500, 599)}
	m.Header = g.someOf(http.Header{
		"Date": {"Mon, 02 Jan 2006 15:04:05 GMT"}, "Content-Type": {"application/grpc"}, "Content-Encoding": {"gzip"},
		"Set-Cookie": {"a=1", "b=2"}, "Location": {"/a|b"}, "Grpc-Status": {"5"}, "X-Empty": {""}, "X-Sum": {"0"},
	})
	for g.oneIn(5) {
		m.Interim = append(m.Interim, Message{Status: pick(g, 100, 102, 103), Header: g.someOf(http.Header{"Link": {"</a>", "</b>"}})})
	}
	if !hasBody(request.Method, m.Status) {
		if m.OneFrame = true; g.oneIn(2) {
			m.Header.Set("Content-Length", map[bool]string{true: "0", false: "7"}[m.Status == http.StatusNoContent])
		}
		return m
	}
	switch g.IntN(7) {
	case 0, 1:
		if m.OneFrame = true; g.oneIn(4) {
			m.Header.Set("Content-Length", "0")
		}
	case 2, 3:
		m.Body = g.body()
		m.Header.Set("Content-Length", strconv.Itoa(len(m.Body)))
		if g.ClientHTTP2 && g.ServerHTTP2 && g.oneIn(2) {
			g.addTrailers(&m, g.oneIn(2))
		}
	case 4, 5:
		if m.Body = g.body(); !g.oneIn(3) {
			g.addTrailers(&m, g.oneIn(2))
		}
	default:
		if m.Body, m.Aborted = g.body(), true; g.oneIn(2) {
			m.Header.Set("Content-Length", strconv.Itoa(len(m.Body)+1))
		}
	}
	return m
}

func hasBody(method string, status int) bool {
	return method != http.MethodHead && status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}
