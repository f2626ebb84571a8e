package egress_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// site is one way to speak HTTP to svc.
type site struct{ scheme, port, protocol string }

var sites = []site{
	{"https", "443", http1}, {"https", "443", http2}, {"http", "80", http1},
	{"https", "8443", http1}, {"https", "8443", http2}, {"http", "8080", http1},
}

func (s site) host() string {
	if s.port == "80" || s.port == "443" {
		return svc
	}
	return svc + ":" + s.port
}

func (s site) origin() string { return s.scheme + "://" + s.host() }

// only is an update with entries in which "URL" stands for the site's origin.
func (s site) only(entries ...string) string {
	return strings.NewReplacer("URL", s.origin(), "PORT", s.port).Replace(only(entries...))
}

// atEachSite runs a test with a server that responds with the request's method and
// target. It is a WebSocket at any path that ends in /ws, and never ends a response at /stream.
func atEachSite(t *testing.T, test func(*testing.T, *extended, site), changes ...func(*egress.Options)) {
	for _, s := range sites {
		t.Run(s.scheme+" "+s.port+" "+s.protocol[5:], func(t *testing.T) {
			x := newExtendedWorld(t, changes...)
			server := &httptest.Server{
				Listener: x.listenAt(svcIP + ":" + s.port), TLS: x.site.serverConfig(), EnableHTTP2: s.protocol == http2,
				Config: &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if x.requests.add(r.Clone(context.Background())); strings.HasSuffix(r.URL.Path, "/ws") {
						websocket.Handler(func(ws *websocket.Conn) { echo(ws) }).ServeHTTP(w, r)
					} else if r.URL.Path == "/stream" {
						for r.Context().Err() == nil {
							_, _ = io.WriteString(w, strings.Repeat("x", 1024))
						}
					} else {
						_, _ = io.WriteString(w, r.Method+" "+r.RequestURI)
					}
				})},
			}
			if s.protocol == http2 {
				server.TLS.NextProtos = []string{"h2", "http/1.1"}
			}
			if s.scheme == "https" {
				server.StartTLS()
			} else {
				server.Start()
			}
			t.Cleanup(server.Close)
			test(t, x, s)
		})
	}
}

// visitor is a guest's client of a site. It trusts both the gateway and the server.
type visitor struct {
	site
	t           *testing.T
	transport   *http.Transport
	connections atomic.Int32
}

func (x *extended) visitor(s site) *visitor {
	roots := x.ca.pool.Clone()
	roots.AppendCertsFromPEM(x.site.pem)
	v := &visitor{site: s, t: x.t}
	v.transport = &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			v.connections.Add(1)
			return x.connect(box, svcIP+":"+s.port)
		},
		TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: s.protocol == http2,
	}
	x.t.Cleanup(v.transport.CloseIdleConnections)
	return v
}

// try sends a request such as "GET /a?b", with its target exactly as written.
func (v *visitor) try(line string, changes ...func(*http.Request)) (answer, error) {
	method, target, _ := strings.Cut(line, " ")
	r := &http.Request{Method: method, Header: http.Header{}, URL: &url.URL{Scheme: v.scheme, Host: v.host()}}
	r.URL.Opaque, r.URL.RawQuery, _ = strings.Cut(target, "?")
	for _, change := range changes {
		change(r)
	}
	response, err := v.transport.RoundTrip(r.WithContext(v.t.Context()))
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, string(body)}, err
}

func (v *visitor) do(line string, changes ...func(*http.Request)) answer {
	v.t.Helper()
	got, err := v.try(line, changes...)
	require.NoError(v.t, err, line)
	return got
}

var requestEntries = []string{"GET,HEAD URL/read/*", "* URL/repos/acme/*", "POST URL/*/*/git-upload-pack"}

// requestCases hold under requestEntries.
var requestCases = []struct {
	line, header string
	status       int
}{
	{"GET /read", "", 200},
	{"GET /read/a/b?x=/../y", "", 200},
	{"GET /read/@scope%2fname", "", 200},
	{"GET /read/a|b%2Fc%7e", "", 200},
	{"DELETE /repos/acme/app", "", 200},
	{"POST /any/repo/git-upload-pack", "", 200},
	{"POST /any/repo/git-receive-pack", "", 403},
	{"POST /read/a", "", 403},
	{"get /read/a", "", 403},
	{"GET /", "", 403},
	{"GET /reader", "", 403},
	{"GET /other?/read/", "", 403},
	{"GET /read/../admin", "", 403},
	{"GET /read/%2e%2E/admin", "", 403},
	{"GET /read/..;/admin", "", 403},
	{"GET /read/..%2fadmin", "", 403},
	{`GET /read/..\admin`, "", 403},
	{"GET /read/a#/../../admin", "", 403},
	{"GET /%72ead/a", "", 403},
	{"PUT /repos/acme%2f..%2fother/app", "", 403},
	{"OPTIONS *", "", 403},
	{"GET /read/a", "X-Http-Method-Override: DELETE", 403},
	{"GET /read/a", "X-Http-Method: put", 403},
	{"GET /read/a", "X-Method-Override: GET, POST", 403},
	{"GET /read/a", "X_HTTP_METHOD_OVERRIDE: DELETE", 403},
	{"POST /read/a", "X-Http-Method-Override: GET", 403},
	{"GET /read/a", "X-Http-Method-Override: head", 200},
	{"POST /repos/acme/app", "X-Http-Method-Override: PATCH", 200},
	{"GET /read/a", "X-Original-Url: /admin", 403},
	{"GET /read/a", "X-Http-Method: " + strings.Repeat("GET,", 20), 400},
	{"TRACE /repos/acme/app", "", 405},
}

func TestEachRequestMustMatchAnEntry(t *testing.T) {
	atEachSite(t, func(t *testing.T, x *extended, s site) {
		x.put(s.only(requestEntries...))
		v := x.visitor(s)
		for _, c := range requestCases {
			before := len(x.requests.all())
			got := v.do(c.line, func(r *http.Request) {
				if name, value, ok := strings.Cut(c.header, ": "); ok {
					r.Header[name] = []string{value}
				}
			})
			if c.status == http.StatusOK {
				assert.Equal(t, ok(c.line), got, c.header)
			} else {
				assert.Equal(t, c.status, got.status, "%s %s", c.line, c.header)
				assert.Len(t, x.requests.all(), before, "%s %s", c.line, c.header)
			}
		}
		if s.scheme == "https" {
			assert.EqualValues(t, 1, v.connections.Load(), "a refusal keeps the connection")
		}
	})
}

func TestARefusedRequestIsNamedAndResolvesNoSecret(t *testing.T) {
	var resolved atomic.Int32
	atEachSite(t, func(t *testing.T, x *extended, s site) {
		resolved.Store(0)
		x.put(with(s.only("GET URL/read/*"), rule(svc, "${e2b.secrets.key}")))
		v := x.visitor(s)
		assert.Equal(t, answer{403, "the sandbox's network policy denies POST " + s.origin() + "/write (no entry of allowOut matches this request)\n"},
			v.do("POST /write?token=hidden"))
		assert.Zero(t, resolved.Load())
		x.requireRow(fmt.Sprintf("denied http %s %s:%s POST /write denyOut 0.0.0.0/0 x1", svc, svcIP, s.port))

		v.do("GET /read/a")
		want := map[string]string{"443": secret}[s.port]
		assert.Equal(t, want, x.requests.all()[0].Header.Get("X-Key"), "rules apply only on port 443")
	}, func(o *egress.Options) {
		o.ResolvePlaceholder = func(context.Context, string, network.Placeholder) (network.Secret, error) {
			resolved.Add(1)
			return network.NewSecret(secret), nil
		}
	})
}

// requestUpdateCases give the status of "POST /write" after an update, on a
// connection that has carried "GET /read".
var requestUpdateCases = []struct {
	before, after []string
	status        int
}{
	{[]string{"* URL/*"}, []string{"GET URL/*"}, 403},
	{[]string{"GET URL/*"}, []string{"GET URL/*", "POST URL/write"}, 200},
	{[]string{"GET URL/*"}, []string{svc + ":PORT"}, 200},
	{[]string{svc + ":PORT"}, []string{"GET URL/*"}, 403},
	{[]string{svc + ":PORT"}, []string{"POST URL/write"}, 200},
	{[]string{svcIP, svc}, []string{"GET URL/*"}, 403},
}

func TestAnUpdateHoldsForTheNextRequest(t *testing.T) {
	atEachSite(t, func(t *testing.T, x *extended, s site) {
		for _, c := range requestUpdateCases {
			x.put(withDNS(s.only(c.before...)))
			x.lookUp(svc)
			v := x.visitor(s)
			require.Equal(t, ok("GET /read"), v.do("GET /read"))
			x.put(withDNS(s.only(c.after...)))
			got, err := v.try("POST /write")
			if wasInspected := strings.Contains(c.before[0], "URL"); wasInspected {
				assert.EqualValues(t, 1, v.connections.Load(), c)
			} else if err != nil { // the tunnel was reset
				got, err = v.try("POST /write")
			}
			require.NoError(t, err, c)
			assert.Equal(t, c.status, got.status, c)
			v.transport.CloseIdleConnections()
		}
	})
}

func TestAnEntryForTheGuestsAddressDoesNotWidenANameAtTheProxy(t *testing.T) {
	atEachSite(t, func(t *testing.T, x *extended, s site) {
		targets := x.serveSOCKS(nil)
		x.put(with(s.only("GET URL/*"), viaProxy))
		v := x.visitor(s)
		require.Equal(t, ok("GET /read"), v.do("GET /read"))
		assert.Equal(t, []string{svc + ":" + s.port}, targets.all())
		x.put(with(s.only("GET URL/*", svcIP), viaProxy))
		assert.Equal(t, http.StatusForbidden, v.do("POST /write").status)
	})
}

func (x *extended) dialSite(s site, name string) net.Conn {
	conn := x.dial(svcIP + ":" + s.port)
	if s.scheme == "https" {
		return tls.Client(conn, &tls.Config{ServerName: name, RootCAs: x.ca.pool})
	}
	return conn
}

func TestAWebSocketNeedsAnEntryForAsLongAsItIsOpen(t *testing.T) {
	atEachSite(t, func(t *testing.T, x *extended, s site) {
		dial := func(path string) (*websocket.Conn, error) {
			config, err := websocket.NewConfig("ws"+s.origin()[4:]+path, s.origin())
			require.NoError(t, err)
			return websocket.NewClient(config, x.dialSite(s, svc))
		}
		x.put(s.only("GET URL/a/*"))
		_, err := dial("/b/ws")
		require.ErrorIs(t, err, websocket.ErrBadStatus)
		assert.Empty(t, x.requests.all())

		ws, err := dial("/a/ws")
		require.NoError(t, err)
		x.put(s.only("GET URL/a/ws"))
		require.NoError(t, echoes(ws, ping))
		x.put(s.only("GET URL/b/*"))
		require.Error(t, echoes(ws, ping))
		x.requireRow(fmt.Sprintf("denied http %s %s:%s GET /a/ws denyOut 0.0.0.0/0 x1", svc, svcIP, s.port))
	})
}

func TestAResponseNeedsAnEntryForAsLongAsItStreams(t *testing.T) {
	const moreThanIsBuffered = 32 << 20
	for _, keep := range []bool{false, true} {
		atEachSite(t, func(t *testing.T, x *extended, s site) {
			x.put(withDNS(s.only("GET URL/stream", "GET URL/keep")))
			x.lookUp(svc)
			r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.origin()+"/stream", nil)
			require.NoError(t, err)
			response, err := x.visitor(s).transport.RoundTrip(r)
			require.NoError(t, err)
			defer response.Body.Close()
			x.put(withDNS(s.only("GET URL/stream")))
			_, err = io.CopyN(io.Discard, response.Body, 1<<20)
			require.NoError(t, err)

			x.put(withDNS(s.only("GET URL/keep")))
			if _, err = io.CopyN(io.Discard, response.Body, moreThanIsBuffered); keep {
				require.NoError(t, err)
				return
			}
			require.Error(t, err)
			x.requireRow(fmt.Sprintf("denied http %s %s:%s GET /stream denyOut 0.0.0.0/0 x1", svc, svcIP, s.port))
		}, func(o *egress.Options) { o.KeepOpenFlows = keep })
	}
}

// secondRequestCases follow an allowed request on one HTTP/1.1 connection.
var secondRequestCases = map[string]int{
	"POST /write HTTP/1.1\r\nHost: HOST":                      403,
	"POST /write HTTP/1.1\r\nHost: other.test:PORT":           421,
	"GET /read HTTP/1.1\r\nHost: " + svc + ":9":               421,
	"GET URL/read HTTP/1.1\r\nHost: HOST":                     200,
	"GET URL/write HTTP/1.1\r\nHost: HOST":                    403,
	"GET URL/read#/../write HTTP/1.1\r\nHost: HOST":           403,
	"GET http://" + svc + ":9/read HTTP/1.1\r\nHost: HOST":    421,
	"GET /write HTTP/1.1\r\nHost: HOST\r\nUpgrade: websocket": 403,
}

func TestAnUpgradeOrAnotherHostOpensNoTunnel(t *testing.T) {
	atEachSite(t, func(t *testing.T, x *extended, s site) {
		x.put(s.only("GET URL/read", "other.test:PORT"))
		fill := strings.NewReplacer("URL", s.origin(), "HOST", s.host(), "PORT", s.port).Replace
		for _, upgrade := range []string{"websocket", "h2c"} { // the server accepts neither
			for second, want := range secondRequestCases {
				conn := x.dialSite(s, svc)
				responses := bufio.NewReader(conn)
				send := func(head string) int {
					_, err := io.WriteString(conn, fill(head)+"\r\n\r\n")
					require.NoError(t, err)
					response, err := http.ReadResponse(responses, nil)
					require.NoError(t, err, head)
					require.NoError(t, response.Body.Close())
					return response.StatusCode
				}
				require.Equal(t, http.StatusOK, send("GET /read HTTP/1.1\r\nHost: HOST\r\nConnection: Upgrade\r\nUpgrade: "+upgrade))
				assert.Equal(t, want, send(second), second)
				_ = conn.Close()
			}
		}
		for _, r := range x.requests.all() {
			assert.Equal(t, "GET /read", r.Method+" "+r.URL.Path)
		}
	})
}

func TestAnEntryAllowsOnlyItsSchemeAndPort(t *testing.T) {
	x := newExtendedWorld(t)
	x.echoAt(svcIP+":80", svcIP+":443", svcIP+":8080", svcIP+":8443")
	x.put(withDNS(only("GET http://"+svc+":8080/*", "GET https://"+svc+":8443/*")))
	x.lookUp(svc)
	assert.False(t, x.reaches(svcIP+":80", request(svc)))
	assert.False(t, x.reaches(svcIP+":443", hello(svc)))
	assert.False(t, x.reaches(svcIP+":8080", hello(svc)))
	assert.False(t, x.reaches(svcIP+":8443", request(svc)))
	assert.False(t, x.reaches(svcIP+":8443", hello("other.test")))
	assert.False(t, x.reaches(svcIP+":8080", []byte("\x00binary")))
	assert.Equal(t, []string{dnsAddress}, x.dials.all())
}

func TestAConnectionDoesNotOutliveItsScheme(t *testing.T) {
	atEachSite(t, func(t *testing.T, x *extended, s site) {
		if s.host() == svc {
			return // ports 80 and 443 have one scheme each
		}
		x.put(s.only("GET URL/*"))
		v := x.visitor(s)
		require.Equal(t, ok("GET /"), v.do("GET /"))
		s.scheme = map[string]string{"http": "https", "https": "http"}[s.scheme]
		x.put(s.only("GET URL/*"))
		assert.Equal(t, http.StatusServiceUnavailable, v.do("GET /").status)
	}, func(o *egress.Options) { o.KeepOpenFlows = true })
}
