package egress_test

import (
	"bufio"
	"compress/gzip"
	"context"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

var stars = strings.Repeat("*", len(secret))

func resolvesSecret(o *egress.Options) {
	o.Extensions |= network.FeatureRequests
	o.ResolvePlaceholder = func(context.Context, string, network.Placeholder) (network.Secret, error) {
		return network.NewSecret(secret), nil
	}
}

func passThrough(o *egress.Options) {
	o.WrapTransport = func(next http.RoundTripper) http.RoundTripper { return next }
}

// withEachPath runs a test with a rule that has a secret, on each of the gateway's ways to a server.
func withEachPath(t *testing.T, value string, handler http.HandlerFunc, test func(t *testing.T, x *web, g *guest)) {
	for name, path := range map[string]struct {
		from, to string
		hook     func(*egress.Options)
	}{
		"1.1":             {http1, http1, resolvesSecret},
		"1.1 with a hook": {http1, http1, passThrough},
		"2":               {http2, http2, resolvesSecret},
		"2 to 1.1":        {http2, http1, resolvesSecret},
	} {
		t.Run(name, func(t *testing.T) {
			_, x := newRulesWorld(t, resolvesSecret, path.hook)
			x.serveHTTPS(svcIP, path.to, x.site, handler)
			x.put(with(only(svc), rule(svc, value)))
			test(t, x, x.guest(box, svcIP, path.from, x.ca))
		})
	}
}

func (g *guest) open(ctx context.Context, path string, changes ...func(*http.Request)) *http.Response {
	g.t.Helper()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+svc+path, nil)
	require.NoError(g.t, err)
	for _, change := range changes {
		change(r)
	}
	response, err := g.transport.RoundTrip(r)
	require.NoError(g.t, err)
	return response
}

func TestAnEchoedSecretIsMaskedWhereverItIs(t *testing.T) {
	echoEverywhere := func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Key")
		w.Header().Set("X-Echo", key)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "X-Last")
		plain, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(key, "Basic "))
		_, _ = fmt.Fprint(w, key, " ", string(plain))
		w.Header().Set("X-Last", key)
	}
	encoded := base64.StdEncoding.EncodeToString([]byte("user:" + secret))
	hidden := "Basic " + strings.Repeat("*", len(encoded))
	withEachPath(t, "Basic user:${e2b.secrets.a}", echoEverywhere, func(t *testing.T, x *web, g *guest) {
		for range 2 {
			var early string
			response := g.open(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
				early = header.Get("X-Echo")
				return nil
			}}), "/")
			body, err := io.ReadAll(response.Body)
			require.NoError(t, errors.Join(err, response.Body.Close()))
			assert.Equal(t, hidden+" user:"+stars, string(body))
			assert.Equal(t, []string{hidden, hidden, hidden}, []string{early, response.Header.Get("X-Echo"), response.Trailer.Get("X-Last")})
		}
		assert.Equal(t, "Basic "+encoded, x.requests.all()[0].Header.Get("X-Key"))
		assert.EqualValues(t, 1, g.connections.Load())
	})
}

func TestASecretIsMaskedInTheFormInWhichItArrived(t *testing.T) {
	encoded := base64.StdEncoding.EncodeToString([]byte("user:" + secret))
	for name, c := range map[string]struct{ header, template, value string }{
		"with its scheme":       {"Authorization", "${e2b.secrets.a}", "Basic  user:" + secret},
		"padded, inside Basic":  {"Authorization", "Basic user:${e2b.secrets.a}", secret + " "},
		"padded":                {"X-Key", "${e2b.secrets.a}", "\t" + secret + " "},
		"cookies":               {"Cookie", "${e2b.secrets.a}", "id=" + secret + ";a=1;"},
		"cookies that are tiny": {"Cookie", "${e2b.secrets.a}", "a=s3cret;b=marker"},
	} {
		for _, protocol := range []string{http1, http2} {
			t.Run(name+", "+protocol[5:], func(t *testing.T) {
				_, x := newRulesWorld(t, func(o *egress.Options) {
					o.ResolvePlaceholder = func(context.Context, string, network.Placeholder) (network.Secret, error) {
						return network.NewSecret(c.value), nil
					}
				})
				x.serveHTTPS(svcIP, protocol, x.site, func(w http.ResponseWriter, r *http.Request) {
					_, password, _ := r.BasicAuth()
					_, _ = fmt.Fprint(w, r.Header[c.header], password, r.CookiesNamed("id"))
				})
				x.put(with(only(svc), fmt.Sprintf(`"rules":{%q:[{"transform":{"headers":{%q:%q}}}]}`, svc, c.header, c.template)))
				got := x.guest(box, svcIP, protocol, x.ca).get(svc)
				assert.Contains(t, got.body, stars)
				assert.NotContains(t, got.body, "s3cret")
				assert.NotContains(t, got.body, encoded)
			})
		}
	}
}

func TestARandomResponseArrivesWithOnlyItsSecretsChanged(t *testing.T) {
	generate := func(seed int) (string, *rand.Rand) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		var text strings.Builder
		for range random.IntN(20) {
			text.WriteString([]string{secret, secret[:random.IntN(len(secret))], "\x00\r\n", strings.Repeat("s", random.IntN(1<<random.IntN(16)))}[random.IntN(4)])
		}
		return text.String(), random
	}
	handler := func(w http.ResponseWriter, r *http.Request) {
		seed, _ := strconv.Atoi(r.URL.Path[1:])
		text, random := generate(seed)
		out, flush := io.Writer(w), func() error { return nil }
		switch seed % 3 {
		case 0:
			w.Header().Set("Content-Length", strconv.Itoa(len(text)))
		case 1: // although the gateway asks for none
			w.Header().Set("Content-Encoding", "gzip")
			compressor, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
			defer compressor.Close()
			out, flush = compressor, compressor.Flush
		}
		for len(text) > 0 {
			n := min(len(text), 1+random.IntN(1<<random.IntN(15)))
			_, _ = io.WriteString(out, text[:n])
			_, _, text = flush(), http.NewResponseController(w).Flush(), text[n:]
		}
	}
	withEachPath(t, "${e2b.secrets.a}", handler, func(t *testing.T, x *web, g *guest) {
		for seed := range 60 {
			text, _ := generate(seed)
			response := g.open(t.Context(), fmt.Sprint("/", seed), header("Accept-Encoding", "gzip, br"))
			body, err := io.ReadAll(response.Body)
			require.NoError(t, errors.Join(err, response.Body.Close()), seed)
			require.True(t, strings.ReplaceAll(text, secret, stars) == string(body), seed)
		}
		assert.Equal(t, "identity", x.requests.all()[0].Header.Get("Accept-Encoding"))
	})
}

func TestAMaskedEventArrivesBeforeTheNextIsSent(t *testing.T) {
	next := make(chan struct{})
	events := func(w http.ResponseWriter, r *http.Request) {
		for {
			_, _ = fmt.Fprintf(w, "data: %s s3cret\n", r.Header.Get("X-Key"))
			_ = http.NewResponseController(w).Flush()
			select {
			case <-next:
			case <-r.Context().Done():
				return
			}
		}
	}
	withEachPath(t, "${e2b.secrets.a}", events, func(t *testing.T, _ *web, g *guest) {
		response := g.open(deadline(t), "/")
		defer response.Body.Close()
		lines := bufio.NewReader(response.Body)
		for range 3 {
			line, err := lines.ReadString('\n')
			require.NoError(t, err)
			require.Equal(t, "data: "+stars+" s3cret\n", line)
			next <- struct{}{}
		}
	})
}

func TestRangesCannotReadASecretInPieces(t *testing.T) {
	serveKey := func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("<"+r.Header.Get("X-Key")+">"))
	}
	withEachPath(t, "${e2b.secrets.a}", serveKey, func(t *testing.T, _ *web, g *guest) {
		for i, want := range "<" + stars + ">" {
			require.Equal(t, answer{http.StatusPartialContent, string(want)}, g.get(svc, header("Range", fmt.Sprintf("bytes=%d-%d", i, i))))
		}
		assert.Equal(t, answer{http.StatusRequestedRangeNotSatisfiable, ""}, g.get(svc, header("Range", "bytes=15-")))
		assert.Equal(t, ok("<"+stars+">"), g.get(svc, header("Range", "bytes=1-3,5-7")))
		assert.Equal(t, ok(""), g.get(svc, func(r *http.Request) { r.Method = http.MethodHead }))
		assert.EqualValues(t, 1, g.connections.Load())
	})
}

// Some servers take any unit for bytes. Others, such as PostgREST, have ranges of rows.
func TestARangeOfAnotherUnitCannotReadBytes(t *testing.T) {
	withEachPath(t, "${e2b.secrets.a}", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Range") == "0-0" {
			w.Header().Set("Content-Range", "0-0/2")
			w.WriteHeader(http.StatusPartialContent)
			tellKey(w, r)
			return
		}
		_, spec, _ := strings.Cut(r.Header.Get("Range"), "=")
		r.Header.Set("Range", "bytes="+spec)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(r.Header.Get("X-Key")))
	}, func(t *testing.T, _ *web, g *guest) {
		assert.Equal(t, answer{http.StatusPartialContent, stars}, g.get(svc, header("Range", "0-0")))
		for _, value := range []string{"b=0-5", "b=0-2,4-5"} {
			assert.Equal(t, http.StatusBadGateway, g.get(svc, header("Range", value)).status, value)
		}
	})
}

func TestAnEncodingThatCannotBeSearchedGets502(t *testing.T) {
	withEachPath(t, "${e2b.secrets.a}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "br")
		tellKey(w, r)
	}, func(t *testing.T, _ *web, g *guest) {
		got := g.get(svc)
		assert.Equal(t, http.StatusBadGateway, got.status)
		assert.Contains(t, got.body, "must use gzip, deflate or no compression")
	})
}

func TestAWebSocketIsMasked(t *testing.T) {
	server := websocket.Handler(func(ws *websocket.Conn) {
		_, _ = io.WriteString(ws, ws.Request().Header.Get("X-Key")+ws.Request().Header.Get("Sec-Websocket-Extensions")+" s3")
		echo(ws)
	})
	withEachPath(t, "${e2b.secrets.a}", server.ServeHTTP, func(t *testing.T, x *web, _ *guest) {
		config, err := websocket.NewConfig("wss://"+svc+"/", "https://"+svc)
		require.NoError(t, err)
		config.Header.Set("Sec-WebSocket-Extensions", "permessage-deflate")
		ws, err := websocket.NewClient(config, x.dialTLS(svcIP))
		require.NoError(t, err)
		var message string
		require.NoError(t, websocket.Message.Receive(ws, &message))
		assert.Equal(t, stars+" s3", message)
		require.NoError(t, echoes(ws, ping))
	})
}

func TestAFaultyServerCannotGetASecretPastTheMask(t *testing.T) {
	for name, text := range map[string]string{
		"in the reason phrase":       "HTTP/1.1 200 KEY\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
		"in a malformed line":        "HTTP/1.1 200 OK\r\nKEY\r\n\r\n",
		"in a name":                  "HTTP/1.1 200 OK\r\nKEY: 1\r\n\r\n",
		"in a body with no length":   "HTTP/1.0 200 OK\r\n\r\nKEY",
		"in a chunk's extension":     "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;KEY\r\na\r\n0\r\n\r\n",
		"after the response":         "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\naKEY",
		"in a second response":       "HTTP/1.1 204 No Content\r\n\r\nHTTP/1.1 200 OK\r\n\r\nKEY",
		"after an upgrade not asked": "HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\nKEY",
	} {
		_, x := newRulesWorld(t, resolvesSecret)
		x.serve(svcIP+":443", func(conn net.Conn) {
			conn = tls.Server(conn, x.site.serverConfig())
			defer conn.Close()
			if r, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				_, _ = io.WriteString(conn, strings.ReplaceAll(text, "KEY", r.Header.Get("X-Key")))
			}
		})
		x.put(with(only(svc), rule("GET https://"+svc+"/first", "${e2b.secrets.a}")))
		conn := x.dialTLS(svcIP)
		_, err := io.WriteString(conn, "GET /first HTTP/1.1\r\nHost: "+svc+"\r\n\r\nGET /second HTTP/1.1\r\nHost: "+svc+"\r\n\r\n")
		require.NoError(t, err)
		got, _ := io.ReadAll(conn)
		assert.Contains(t, string(got), "HTTP/1.", name)
		assert.NotContains(t, strings.ToLower(string(got)), secret, name)
	}
}

func TestARuleForSomeRequestsGoesOnNoOthers(t *testing.T) {
	withEachPath(t, "", tellKey, func(t *testing.T, x *web, g *guest) {
		x.put(with(only(svc), rule("GET https://"+svc+"/acme/*", "scoped", svc, "general")))
		at := func(path string) func(*http.Request) { return func(r *http.Request) { r.URL.Opaque = path } }
		assert.Equal(t, ok("scoped"), g.get(svc, at("/acme/app")))
		for _, path := range []string{"/other", "/acme/../other", "/acme/%2e%2e/other", "/acme%2Fapp"} {
			assert.Equal(t, ok("general"), g.get(svc, at(path)), path)
		}
		assert.Equal(t, ok("general"), g.get(svc, at("/acme/app"), header("X-Original-Url", "/other")))
		assert.Equal(t, ok("general"), g.get(svc, at("/acme/app"), header("X-Http-Method-Override", "DELETE")))
	})
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestTheHook(t *testing.T) {
	hook := func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(r *http.Request) (*http.Response, error) {
			sandbox, _ := egress.IdentityFrom(r.Context())
			r = r.Clone(r.Context())
			switch r.Header.Get("X-Do") {
			case "fail":
				return nil, errors.New(secret)
			case "panic":
				panic(secret)
			case "go elsewhere":
				r.URL.Host = "other.test"
			case "try twice":
				first, err := next.RoundTrip(r)
				if err != nil {
					return nil, err
				}
				_ = first.Body.Close()
			}
			egress.Mask(r.Context(), network.NewSecret(secret))
			r.Header["X-Key"] = append(r.Header["X-Key"], sandbox.SandboxID, r.URL.Host, secret, "Basic "+base64.StdEncoding.EncodeToString([]byte("u:"+secret)))
			return next.RoundTrip(r)
		})
	}
	for _, protocol := range []string{http1, http2} {
		_, x := newRulesWorld(t, func(o *egress.Options) { o.WrapTransport = hook })
		x.serveHTTPS(svcIP, protocol, x.site, tellKey)
		x.put(with(only(svc), rule(svc, "literal")))
		g := x.guest(box, svcIP, protocol, x.ca)
		for _, action := range []string{"fail", "panic", "go elsewhere"} {
			assert.Equal(t, answer{http.StatusBadGateway, "the platform could not add its credentials to the request for " + svc + "\n"}, g.get(svc, header("X-Do", action)))
		}
		assert.Empty(t, x.requests.all())
		for _, action := range []string{"nothing", "try twice"} {
			assert.Equal(t, ok("literal,box,"+svc+","+stars+",Basic "+strings.Repeat("*", 20)), g.get(svc, header("X-Do", action)))
		}
	}
}

func TestTheForwardProxyFetchesAnHTTPSURLWithItsRule(t *testing.T) {
	withEachPath(t, "${e2b.secrets.a}", func(w http.ResponseWriter, r *http.Request) {
		tellKey(w, r)
		_, _ = io.Copy(w, r.Body)
	}, func(t *testing.T, x *web, _ *guest) {
		listener := listen(t)
		go func() { _ = x.ServeProxy(listener, egress.ProxyOptions{SandboxID: box}) }()
		post := func(name string) answer {
			conn, err := net.Dial("tcp", listener.Addr().String())
			require.NoError(t, err)
			defer conn.Close()
			status, body := answerTo(t, conn, []byte("POST https://"+name+"/ HTTP/1.1\r\nContent-Length: 5\r\n\r\n body"))
			return answer{status, body}
		}
		assert.Equal(t, ok(stars+" body"), post(svc))
		assert.Equal(t, http.StatusForbidden, post("other.test").status)

		x.zone.Set("not.in.it.test", svcIP)
		x.put(open)
		assert.Equal(t, ok(" body"), post(svc))
		assert.Equal(t, answer{http.StatusBadGateway, "the gateway does not trust the certificate of not.in.it.test\n"}, post("not.in.it.test"))
	})
}

// Later requests would get past the proxy's own checks, and take its token to the server.
func TestTheForwardProxyFetchesOneHTTPSURLOnAConnection(t *testing.T) {
	for _, hook := range []func(*egress.Options){resolvesSecret, passThrough} {
		_, x := newRulesWorld(t, hook)
		x.serve(svcIP+":443", func(conn net.Conn) { // it ignores "Connection: close"
			conn = tls.Server(conn, x.site.serverConfig())
			for in := bufio.NewReader(conn); ; {
				r, err := http.ReadRequest(in)
				if err != nil {
					return
				}
				x.requests.add(r)
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			}
		})
		x.put(only(svc))
		conn, text := x.boxProxy().dial(), proxyHead("GET", "https://"+svc+"/", "Host: "+svc, basic(box, secret))
		require.Equal(t, ok(""), conn.ask(text+text))
		_, err := conn.in.ReadByte()
		require.ErrorIs(t, err, io.EOF)
		require.Len(t, x.requests.all(), 1)
		assert.Empty(t, x.requests.all()[0].Header["Proxy-Authorization"])
	}
}

func TestTheForwardProxyFetchesAnHTTPSURLWithAnAddress(t *testing.T) {
	const svcIP6 = "2001:db8::1"
	id := newIdentity(t)
	template := &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(svcIP), net.ParseIP(svcIP6)}, NotAfter: time.Now().Add(time.Hour)}
	issuer, err := x509.ParseCertificate(id.Certificate.Certificate[0])
	require.NoError(t, err)
	leaf, err := x509.CreateCertificate(cryptorand.Reader, template, issuer, issuer.PublicKey, id.PrivateKey)
	require.NoError(t, err)
	id.Certificate = tls.Certificate{Certificate: [][]byte{leaf}, PrivateKey: id.PrivateKey}
	for _, hook := range []func(*egress.Options){resolvesSecret, passThrough} {
		x := &web{world: newWorld(t, hook, func(o *egress.Options) { o.Extensions, o.UpstreamRoots = 0, id.pool })}
		x.put(only(svcIP, svcIP6, otherIP))
		for _, host := range []string{svcIP, "[" + svcIP6 + "]", otherIP} {
			x.serveHTTPS(host, http1, id, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host) })
		}
		get := func(host string) answer { return x.boxProxy().dial().ask(proxyHead("GET", "https://"+host+"/")) }
		for _, host := range []string{svcIP, svcIP + ":443", "[" + svcIP6 + "]", "[" + svcIP6 + "]:443"} {
			assert.Equal(t, ok(host), get(host))
		}
		assert.Equal(t, answer{http.StatusBadGateway, "the gateway does not trust the certificate of " + otherIP + "\n"}, get(otherIP))
		assert.Equal(t, http.StatusForbidden, get("203.0.113.3").status)
	}
}

// BusyBox wget closes its side once it has sent a request for an https:// URL.
func TestTheForwardProxyRespondsToAGuestThatHasHalfClosed(t *testing.T) {
	withEachPath(t, "${e2b.secrets.a}", func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			tellKey(w, r)
			_, _ = w.Write(body)
		}
	}, func(t *testing.T, x *web, _ *guest) {
		listener := listen(t)
		go func() { _ = x.ServeProxy(listener, egress.ProxyOptions{SandboxID: box}) }()
		send := func(rest string) string {
			conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
			require.NoError(t, err)
			defer conn.Close()
			_, err = io.WriteString(conn, "POST https://"+svc+"/ HTTP/1.1\r\n"+rest)
			require.NoError(t, errors.Join(err, conn.CloseWrite(), conn.SetDeadline(time.Now().Add(patience))))
			got, err := io.ReadAll(conn)
			require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
			return string(got)
		}
		assert.Contains(t, send("\r\n"), stars)
		assert.Contains(t, send("Content-Length: 5\r\n\r\n body"), stars+" body")
		assert.NotContains(t, send("Content-Length: 6\r\n\r\n body"), stars)
	})
}

func TestABurstOfHTTP2RequestsSharesItsConnectionsToTheServer(t *testing.T) {
	const streams = 100
	_, x := newRulesWorld(t, resolvesSecret)
	var arrived, requests sync.WaitGroup
	arrived.Add(streams)
	x.serveHTTPS(svcIP, http2, x.site, func(w http.ResponseWriter, r *http.Request) {
		arrived.Done()
		arrived.Wait()
		tellKey(w, r)
	})
	x.put(with(only(svc), rule(svc, "${e2b.secrets.a}")))
	g := x.guest(box, svcIP, http2, x.ca)
	g.transport.MaxConnsPerHost = 1
	for range streams {
		requests.Go(func() {
			got, err := g.try(svc)
			assert.NoError(t, err)
			assert.Equal(t, ok(stars), got)
		})
	}
	requests.Wait()
	assert.LessOrEqual(t, len(x.dials.all()), 2)
}
