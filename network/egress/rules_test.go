package egress_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// secret is in every header value and password, and may be in no log or event.
const secret = "s3cret-marker"

const http1, http2 = "HTTP/1.1", "HTTP/2.0"

// rule is the field of an update that sets X-Key for each name to the value after it.
func rule(namesAndValues ...string) string {
	var rules []string
	for i := 0; i < len(namesAndValues); i += 2 {
		rules = append(rules, fmt.Sprintf(`%q:[{"transform":{"headers":{"x-key":%q}}}]`, namesAndValues[i], namesAndValues[i+1]))
	}
	return `"rules":{` + strings.Join(rules, ",") + "}"
}

// web is the HTTPS side of a world whose gateway has a CA.
type web struct {
	*world
	ca, site *identity
	requests record[*http.Request]
}

func newRulesWorld(t *testing.T, changes ...func(*egress.Options)) (*world, *web) {
	t.Helper()
	x := &web{ca: newIdentity(t), site: newIdentity(t, "*.example.org", "*.svc.example.org", "other.test")}
	x.world = newWorld(t, append(changes, func(o *egress.Options) { o.CA, o.UpstreamRoots = &x.ca.Certificate, x.site.pool })...)
	t.Cleanup(x.requireNoSecretTold)
	return x.world, x
}

func (w *world) requireNoSecretTold() {
	require.NotContains(w.t, w.log()+fmt.Sprintf("%+v", w.events.all()), secret)
}

// tellKey responds with the request's X-Key headers.
func tellKey(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, strings.Join(r.Header["X-Key"], ","))
}

func (x *web) serveHTTPS(ip, protocol string, id *identity, handler http.HandlerFunc) {
	server := &httptest.Server{
		Listener: x.listenAt(ip + ":443"), TLS: id.serverConfig(), EnableHTTP2: protocol == http2,
		Config: &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			x.requests.add(r.Clone(context.Background()))
			handler(w, r)
		})},
	}
	if protocol == http2 {
		server.TLS.NextProtos = []string{"h2", "http/1.1"}
	}
	server.StartTLS()
	x.t.Cleanup(server.Close)
}

// guest is an HTTPS client in a sandbox, which connects to one address for every name.
type guest struct {
	t           *testing.T
	transport   *http.Transport
	connections atomic.Int32
}

func (x *web) guest(id, ip, protocol string, trusted *identity) *guest {
	g := &guest{t: x.t}
	g.transport = &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			g.connections.Add(1)
			return x.connect(id, ip+":443")
		},
		TLSClientConfig: &tls.Config{RootCAs: trusted.pool}, ForceAttemptHTTP2: protocol == http2, DisableCompression: true,
	}
	x.t.Cleanup(g.transport.CloseIdleConnections)
	return g
}

type answer struct {
	status int
	body   string
}

func ok(body string) answer { return answer{http.StatusOK, body} }

func (g *guest) try(name string, changes ...func(*http.Request)) (answer, error) {
	r, err := http.NewRequestWithContext(g.t.Context(), http.MethodGet, "https://"+name+"/", nil)
	if err != nil {
		return answer{}, err
	}
	for _, change := range changes {
		change(r)
	}
	response, err := g.transport.RoundTrip(r)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, string(body)}, err
}

func (g *guest) get(name string, changes ...func(*http.Request)) answer {
	g.t.Helper()
	got, err := g.try(name, changes...)
	require.NoError(g.t, err)
	return got
}

func header(name string, values ...string) func(*http.Request) {
	return func(r *http.Request) { r.Header[name] = values }
}

// withEachProtocol runs a test with a rule for svc, for each pair of protocols.
func withEachProtocol(t *testing.T, handler http.HandlerFunc, test func(t *testing.T, x *web, g *guest, guestProtocol, serverProtocol string)) {
	for _, from := range []string{http1, http2} {
		for _, to := range []string{http1, http2} {
			t.Run(from[5:]+" to "+to[5:], func(t *testing.T) {
				_, x := newRulesWorld(t)
				x.serveHTTPS(svcIP, to, x.site, handler)
				x.put(with(only(svc), rule(svc, secret)))
				test(t, x, x.guest(box, otherIP, from, x.ca), from, to)
			})
		}
	}
}

func TestARuleReplacesItsHeaderAndChangesNothingElse(t *testing.T) {
	handler := func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = nil
		w.Header().Set("Alt-Svc", `h3=":443"`)
		w.Header().Set("Trailer", "X-Sum")
		w.WriteHeader(http.StatusTeapot)
		_, _ = io.WriteString(w, "<html>")
		w.Header().Set("X-Sum", "6")
	}
	withEachProtocol(t, handler, func(t *testing.T, x *web, g *guest, from, to string) {
		r, err := http.NewRequest(http.MethodGet, "https://"+svc+"/a%2Fb?x=1;y=%zz", nil)
		require.NoError(t, err)
		r.Header = http.Header{"X-Key": {"mine", "too"}, "X-Forwarded-For": {"192.0.2.9"}, "User-Agent": {"guest"}}
		response, err := g.transport.RoundTrip(r)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.Equal(t, answer{http.StatusTeapot, "<html>"}, answer{response.StatusCode, string(body)})
		assert.Equal(t, from, response.Proto)
		response.Header.Del("Content-Length") // only HTTP/2 can have it together with trailers
		assert.Equal(t, http.Header{"Date": response.Header["Date"]}, response.Header)
		assert.Equal(t, "6", response.Trailer.Get("X-Sum"))

		seen := x.requests.all()[0]
		to = min(from, to) // HTTP/1.1 stays HTTP/1.1
		assert.Equal(t, http.Header{"X-Key": {secret}, "X-Forwarded-For": {"192.0.2.9"}, "User-Agent": {"guest"}}, seen.Header)
		assert.Equal(t, []string{to, svc, "/a%2Fb?x=1;y=%zz"}, []string{seen.Proto, seen.Host, seen.RequestURI})
		assert.Equal(t, []egress.Event{event(svcIP+":443", svc, true, network.ReasonAllowOut, svc)}, x.events.all())
		assert.Equal(t, []string{svcIP + ":443"}, x.dials.all())
	})
}

func TestAChangedOrRemovedRuleAppliesFromTheNextRequest(t *testing.T) {
	withEachProtocol(t, tellKey, func(t *testing.T, x *web, g *guest, _, _ string) {
		assert.Equal(t, ok(secret), g.get(svc))
		x.put(with(only(svc), rule(svc, "new")))
		assert.Equal(t, ok("new"), g.get(svc))
		x.put(only(svc))
		assert.Equal(t, ok("mine"), g.get(svc, header("X-Key", "mine")))
		assert.EqualValues(t, 1, g.connections.Load())

		x.put(with(closed, rule(svc, secret)))
		_, err := g.try(svc)
		require.Error(t, err)
		assert.Len(t, x.requests.all(), 3)
	})
}

func TestANewRuleEndsAConnectionThatWouldMissIt(t *testing.T) {
	w, _ := newRulesWorld(t)
	w.zone.Set("other.test", svcIP)
	w.echoAt(svcIP+":443", svcIP+":80")
	w.put(only(svc, "other.test"))
	ruled, plain, other := w.stream(svcIP+":443", hello(svc)), w.stream(svcIP+":80", request(svc)), w.stream(svcIP+":443", hello("other.test"))
	w.put(with(only(svc, "other.test"), rule(svc, secret)))
	requireReset(t, ruled)
	w.requireEvent(event(svcIP+":443", svc, false, egress.ReasonRerouted, ""))
	require.NoError(t, errors.Join(echoes(plain, request(svc)), echoes(other, ping)))
}

func TestKeepOpenFlowsDoesNotKeepACredential(t *testing.T) {
	_, x := newRulesWorld(t, func(o *egress.Options) { o.KeepOpenFlows = true })
	x.serveHTTPS(svcIP, http2, x.site, tellKey)
	x.put(with(only(svc), rule(svc, secret)))
	g := x.guest(box, svcIP, http2, x.ca)
	require.Equal(t, ok(secret), g.get(svc))
	x.put(with(closed, rule(svc, secret)))
	assert.Equal(t, http.StatusForbidden, g.get(svc).status)
	assert.Len(t, x.requests.all(), 1)
}

func TestARequestThatCouldLeakTheHeaderIsRefused(t *testing.T) {
	withEachProtocol(t, tellKey, func(t *testing.T, x *web, g *guest, _, _ string) {
		for _, host := range []string{"other.test", "a." + svc, svc + ":8443", svcIP} {
			assert.Equal(t, http.StatusMisdirectedRequest, g.get(svc, func(r *http.Request) { r.Host = host }).status, host)
		}
		assert.Equal(t, http.StatusMethodNotAllowed, g.get(svc, func(r *http.Request) { r.Method = http.MethodTrace }).status)
		assert.Equal(t, http.StatusMethodNotAllowed, g.get(svc, header("X-Http-Method-Override", "trace")).status)
		assert.Empty(t, x.requests.all())
		x.requireEvent(event(svcIP+":443", "other.test", false, egress.ReasonRequest, ""))

		assert.Equal(t, ok(secret), g.get(svc, func(r *http.Request) { r.Host = "SVC.example.org.:443" }))
		assert.Equal(t, svc+":443", x.requests.all()[0].Host)
	})
}

func (x *web) dialTLS(ip string) net.Conn {
	return tls.Client(x.dial(ip+":443"), &tls.Config{ServerName: svc, RootCAs: x.ca.pool})
}

func TestOddHTTP1Requests(t *testing.T) {
	_, x := newRulesWorld(t)
	x.serveHTTPS(svcIP, http1, x.site, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = fmt.Fprint(w, r.Header["X-Key"], r.Header["Upgrade"], r.Trailer["X-Key"])
	})
	x.put(with(only(svc), rule(svc, secret)))
	const rest, injected = " HTTP/1.1\r\nHost: " + svc + "\r\n", "[" + secret + "] [] []"
	misdirected := answer{http.StatusMisdirectedRequest, "this connection is only for " + svc + "\n"}
	for head, want := range map[string]answer{
		"GET /" + rest + "Connection: x-key\r\n\r\n":                                                 ok(injected),
		"GET /" + rest + "Connection: upgrade\r\nUpgrade: h2c\r\n\r\n":                               ok(injected),
		"PUT /" + rest + "Transfer-Encoding: chunked\r\nTrailer: X-Key\r\n\r\n0\r\nX-Key: a\r\n\r\n": ok(injected),
		"GET http://" + svc + "/" + rest + "\r\n":                                                    ok(injected),
		"GET https://other.test/" + rest + "\r\n":                                                    misdirected,
		"GET https:other.test" + rest + "\r\n":                                                       misdirected,
		"GET / HTTP/1.0\r\n\r\n":                                                                     misdirected,
	} {
		status, body := answerTo(t, x.dialTLS(svcIP), []byte(head))
		assert.Equal(t, want, answer{status, body}, head)
	}
}

// curl --http1.0 offers no other protocol.
func TestAClientThatOffersOnlyHTTP10GetsItsRule(t *testing.T) {
	withEachPath(t, "literal", tellKey, func(t *testing.T, x *web, _ *guest) {
		conn := tls.Client(x.dial(svcIP+":443"), &tls.Config{ServerName: svc, RootCAs: x.ca.pool, NextProtos: []string{"http/1.0"}})
		status, body := answerTo(t, conn, []byte("GET / HTTP/1.0\r\nHost: "+svc+"\r\n\r\n"))
		assert.Equal(t, ok("literal"), answer{status, body})
	})
}

func TestTheMostSpecificRuleWinsAndOtherNamesPassUntouched(t *testing.T) {
	_, x := newRulesWorld(t)
	x.serveHTTPS(svcIP, http2, x.site, tellKey)
	x.put(with(only("*"), rule("*.example.org", "wide", "*."+svc, "narrow", "exact."+svc, "exact")))
	g := x.guest(box, svcIP, http2, x.ca)
	for name, want := range map[string]string{svc: "wide", "a." + svc: "narrow", "exact." + svc: "exact"} {
		x.zone.Set(name, svcIP)
		assert.Equal(t, ok(want), g.get(name))
	}
	x.zone.Set("other.test", svcIP)
	assert.Equal(t, ok(""), x.guest(box, svcIP, http2, x.site).get("other.test"), "with the server's own certificate")
}

func TestNothingIsInjectedOverPlainHTTP(t *testing.T) {
	w, _ := newRulesWorld(t)
	w.echoAt(svcIP + ":80")
	w.put(with(only(svc), rule(svc, secret)))
	assert.True(t, w.reaches(svcIP+":80", request(svc)))
}

func TestEachSandboxHasItsOwnHeadersAndConnections(t *testing.T) {
	_, x := newRulesWorld(t)
	x.serveHTTPS(svcIP, http2, x.site, tellKey)
	x.put(with(open, rule(svc, secret)))
	x.putFor("second", with(open, rule(svc, "second's")))
	x.putFor("third", open)
	assert.Equal(t, ok(secret), x.guest(box, svcIP, http2, x.ca).get(svc))
	assert.Equal(t, ok("second's"), x.guest("second", svcIP, http2, x.ca).get(svc))
	assert.Equal(t, ok(""), x.guest("third", svcIP, http2, x.site).get(svc))
	assert.NotEqual(t, x.requests.all()[0].RemoteAddr, x.requests.all()[1].RemoteAddr)
}

func TestARuleGrantsNoAccess(t *testing.T) {
	_, x := newRulesWorld(t)
	x.serveHTTPS(svcIP, http2, x.site, tellKey)
	x.serveHTTPS(otherIP, http2, x.site, tellKey)
	for _, body := range []string{closed, only("other.test"), `{"denyOut":["` + svcIP + `"]}`} {
		x.put(with(body, rule(svc, secret)))
		_, err := x.guest(box, otherIP, http2, x.ca).try(svc)
		require.Error(t, err, body)
	}
	assert.Empty(t, x.requests.all(), "an allowed address lent its access to the name")
	assert.NotContains(t, x.dials.all(), svcIP+":443")
	assert.Len(t, x.lookups.all(), 1, "only a policy that allows unlisted names causes a lookup")

	x.put(with(only(svcIP, otherIP), rule(svc, secret)))
	assert.Equal(t, ok(secret), x.guest(box, otherIP, http2, x.ca).get(svc))
	x.requireEvent(event(otherIP+":443", svc, true, network.ReasonAllowOut, otherIP))
}

func TestAServerWithAWrongCertificateGetsNoRequest(t *testing.T) {
	_, x := newRulesWorld(t)
	x.serveHTTPS(svcIP, http2, newIdentity(t, svc), tellKey)
	x.serveHTTPS(otherIP, http2, x.site, tellKey)
	x.zone.Set("not.in.it.test", otherIP)
	x.put(with(only("*"), rule(svc, secret, "not.in.it.test", secret)))
	for _, name := range []string{svc, "not.in.it.test"} {
		want := answer{http.StatusBadGateway, "the gateway does not trust the certificate of " + name + "\n"}
		assert.Equal(t, want, x.guest(box, svcIP, http1, x.ca).get(name))
	}
	assert.Empty(t, x.requests.all())
}

func TestAServersBrokenEchoReachesNeitherGuestNorLog(t *testing.T) {
	_, x := newRulesWorld(t)
	x.serve(svcIP+":443", func(conn net.Conn) {
		conn = tls.Server(conn, x.site.serverConfig())
		if r, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			_, _ = io.WriteString(conn, r.Header.Get("X-Key")+"\r\n\r\n")
		}
	})
	x.put(with(only(svc), rule(svc, secret)))
	assert.Equal(t, answer{http.StatusBadGateway, "the gateway got no valid response from " + svc + "\n"}, x.guest(box, svcIP, http1, x.ca).get(svc))
	eventually(t, func(c *assert.CollectT) { assert.Contains(c, x.log(), "no valid response") })
}

func TestPlaceholders(t *testing.T) {
	var calls atomic.Int32
	_, x := newRulesWorld(t, func(o *egress.Options) {
		o.ResolvePlaceholder = func(_ context.Context, id string, p network.Placeholder) (network.Secret, error) {
			switch p.Name {
			case "missing":
				return network.Secret{}, errors.New(secret)
			case "panics":
				panic(secret)
			case "lines":
				return network.NewSecret(secret + "\r\nX-Other: 1"), nil
			}
			return network.NewSecret(fmt.Sprint(id, " ", p.Kind, " ", p.Name, " ", calls.Add(1))), nil
		}
	})
	x.serveHTTPS(svcIP, http1, x.site, tellKey)
	g := x.guest(box, svcIP, http2, x.ca)
	x.put(with(only(svc), rule(svc, "${e2b.secrets.Key}; ${e2b.identity.tokens.aws}")))
	for i, want := range []string{"box secrets key 1; box identity.tokens aws 2", "box secrets key 3; box identity.tokens aws 4"} {
		assert.Equal(t, ok("*****************; *************************"), g.get(svc))
		assert.Equal(t, want, x.requests.all()[i].Header.Get("X-Key"))
	}

	for _, name := range []string{"missing", "panics", "lines"} {
		x.put(with(only(svc), rule(svc, "${e2b.secrets."+name+"}")))
		got := g.get(svc)
		assert.Equal(t, http.StatusBadGateway, got.status, name)
		assert.NotContains(t, got.body, secret)
	}
	assert.Len(t, x.requests.all(), 2)

	x.put(with(only(svc), rule("*.example.org", secret)))
	g.get(svc, header("X-Mine", "${e2b.secrets.key}"))
	assert.Equal(t, "${e2b.secrets.key}", x.requests.all()[2].Header.Get("X-Mine"), "only a rule's text is expanded")
}

func TestBodiesStreamBothWaysWithoutBuffering(t *testing.T) {
	lineByLine := func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		w.Header().Set("Content-Length", "8") // a known length is no reason to wait
		_ = control.Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			_, _ = fmt.Fprintln(w, lines.Text())
		}
	}
	withEachProtocol(t, lineByLine, func(t *testing.T, _ *web, g *guest, _, _ string) {
		body, upload := io.Pipe()
		defer upload.Close()
		r, err := http.NewRequestWithContext(deadline(t), http.MethodPost, "https://"+svc+"/", body)
		require.NoError(t, err)
		go func() { _, _ = fmt.Fprintln(upload, 0) }()
		response, err := g.transport.RoundTrip(r)
		require.NoError(t, err)
		defer response.Body.Close()
		for i := range 3 {
			var got int
			_, err := fmt.Fscanln(response.Body, &got)
			require.NoError(t, err)
			require.Equal(t, i, got)
			_, _ = fmt.Fprintln(upload, i+1)
		}
		require.NoError(t, upload.Close())
		rest, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.Equal(t, "3\n", string(rest))
	})
}

// Only with a hook does a request of HTTP/1.1 reach a server over HTTP/2.
func TestAnHTTP1GuestIsToldWhenAnEarlyResponseEndsItsConnection(t *testing.T) {
	_, x := newRulesWorld(t, passThrough)
	x.serveHTTPS(svcIP, http2, x.site, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/early" {
			_, _ = io.Copy(io.Discard, r.Body)
		}
		tellKey(w, r)
	})
	x.put(with(only(svc), rule(svc, secret)))
	conn := x.dialTLS(svcIP)
	responses := bufio.NewReader(conn)
	for _, c := range []struct{ path, body string }{{"/", "whole"}, {"/", "whole"}, {"/early", "wh"}} {
		_, err := fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nHost: %s\r\nContent-Length: 5\r\n\r\n%s", c.path, svc, c.body)
		require.NoError(t, err)
		response, err := http.ReadResponse(responses, nil)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close()))
		assert.Equal(t, secret, string(body))
		assert.Equal(t, c.path == "/early", response.Close)
	}
}

func TestAnAbortedResponseDoesNotLookComplete(t *testing.T) {
	cut := func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "half")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	withEachProtocol(t, cut, func(t *testing.T, _ *web, g *guest, _, _ string) {
		got, err := g.try(svc)
		assert.True(t, err != nil || got.status == http.StatusBadGateway, "got %v", got)
	})
}

func TestAWebSocketGetsTheHeaderAndEndsWithItsPolicy(t *testing.T) {
	_, x := newRulesWorld(t)
	x.serveHTTPS(svcIP, http2, x.site, websocket.Handler(func(ws *websocket.Conn) { echo(ws) }).ServeHTTP)
	x.put(with(only(svc), rule(svc, secret)))
	config, err := websocket.NewConfig("wss://"+svc+"/", "https://"+svc)
	require.NoError(t, err)
	ws, err := websocket.NewClient(config, x.dialTLS(svcIP))
	require.NoError(t, err)
	require.NoError(t, echoes(ws, ping))
	assert.Equal(t, secret, x.requests.all()[0].Header.Get("X-Key"))
	x.put(closed)
	requireReset(t, ws)
}

func TestASlowHelloStillGetsItsRule(t *testing.T) {
	for name, guestsAddress := range map[string]func(*web) func(context.Context){
		"refuses": func(*web) func(context.Context) { return func(context.Context) {} },
		"hangs":   func(*web) func(context.Context) { return func(ctx context.Context) { <-ctx.Done() } },
		"panics":  func(*web) func(context.Context) { return func(context.Context) { panic(secret) } },
		"accepts": func(x *web) func(context.Context) {
			x.echoAt(otherIP + ":443")
			return func(context.Context) {}
		},
	} {
		t.Run("the guest's address "+name, func(t *testing.T) {
			_, x := newRulesWorld(t)
			x.serveHTTPS(svcIP, http1, x.site, tellKey)
			x.onDial(otherIP+":443", guestsAddress(x))
			x.put(with(open, rule(svc, secret)))
			conn := x.dialTLS(otherIP)
			eventually(t, func(c *assert.CollectT) { assert.NotEmpty(c, x.dials.all()) })
			status, body := answerTo(t, conn, request(svc))
			assert.Equal(t, ok(secret), answer{status, body})
			assert.Equal(t, []egress.Event{event(svcIP+":443", svc, true, network.ReasonDefault, "")}, x.events.all())
		})
	}
}

func TestASlowHelloWithNoRuleKeepsItsConnection(t *testing.T) {
	w, _ := newRulesWorld(t)
	w.put(with(open, rule(svc, secret)))
	guest, server := w.pair(otherIP + ":443")
	go echo(server)
	require.NoError(t, echoes(guest, hello("other.test")))
	assert.Len(t, w.dials.all(), 1)
	assert.Equal(t, []egress.Event{event(otherIP+":443", "other.test", true, network.ReasonDefault, "")}, w.events.all())
}

func TestAStalledHandshakeIsEnded(t *testing.T) {
	_, x := newRulesWorld(t, func(o *egress.Options) { o.HelloTimeout = 200 * time.Millisecond })
	x.serveHTTPS(svcIP, http1, x.site, tellKey)
	x.put(with(only(svc), rule(svc, secret)))
	conn := x.dial(svcIP + ":443")
	_, _ = conn.Write(clientHello(t, svc))
	netnstest.RequireEnded(t, conn)
}

// holdRequests makes each request with the header X-Hold wait for release.
func holdRequests(t *testing.T) (handler http.HandlerFunc, arrived <-chan struct{}, release func()) {
	arrivals := make(chan struct{}, 8)
	held, release := context.WithCancel(t.Context())
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Hold") != "" {
			arrivals <- struct{}{}
			<-held.Done()
		}
		tellKey(w, r)
	}, arrivals, release
}

func (g *guest) getHeld() <-chan answer {
	result := make(chan answer, 1)
	go func() {
		got, _ := g.try(svc, header("X-Hold", "yes"))
		result <- got
	}()
	return result
}

func TestStreamsCannotMultiplyTheConnectionLimit(t *testing.T) {
	_, x := newRulesWorld(t, func(o *egress.Options) { o.MaxConnections = 2 })
	handler, arrived, release := holdRequests(t)
	x.serveHTTPS(svcIP, http1, x.site, handler)
	x.put(with(only(svc), rule(svc, secret)))
	g := x.guest(box, svcIP, http2, x.ca)
	first := g.getHeld()
	receive(t, arrived)
	second := g.getHeld()
	receive(t, arrived)
	assert.Equal(t, http.StatusServiceUnavailable, g.get(svc).status)
	release()
	assert.Equal(t, []answer{ok(secret), ok(secret)}, []answer{receive(t, first), receive(t, second)})

	x.echoAt(otherIP + ":7")
	x.put(only(otherIP))
	for range 2 {
		eventually(t, func(c *assert.CollectT) { assert.NoError(c, echoes(x.dial(otherIP+":7"), ping)) })
	}
	assert.False(t, x.reaches(otherIP+":7", ping), "exactly the two slots came back")
}

func TestShutdownFinishesRequestsAndClosesIdleConnections(t *testing.T) {
	for _, protocol := range []string{http1, http2} {
		t.Run(protocol[5:], func(t *testing.T) {
			_, x := newRulesWorld(t)
			handler, arrived, release := holdRequests(t)
			x.serveHTTPS(svcIP, http2, x.site, handler)
			x.put(with(only(svc), rule(svc, secret)))
			require.Equal(t, ok(secret), x.guest(box, svcIP, protocol, x.ca).get(svc))
			busy := x.guest(box, svcIP, protocol, x.ca).getHeld()
			receive(t, arrived)
			result := x.beginShutdown()
			release()
			assert.Equal(t, ok(secret), receive(t, busy))
			require.NoError(t, receive(t, result))
		})
	}
}
