package egress_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

const companyProxy = "10.0.0.8:3128"

// serveCompanyProxy runs an HTTP proxy whose tunnels say their target and then echo. It
// responds to any other request with its head. It returns the heads that it has read.
func (w *world) serveCompanyProxy() *record[string] { return w.serveCompanyProxyWith(nil) }

// serveCompanyProxyWith takes nil for a proxy without TLS.
func (w *world) serveCompanyProxyWith(id *identity) *record[string] {
	heads := new(record[string])
	w.zone.Set("proxy.corp", "10.0.0.8")
	w.serve(companyProxy, func(conn net.Conn) {
		if id != nil {
			conn = tls.Server(conn, id.serverConfig())
			defer conn.Close()
		}
		var seen strings.Builder
		for in := bufio.NewReader(io.TeeReader(conn, &seen)); ; seen.Reset() {
			r, err := http.ReadRequest(in)
			if err != nil {
				return
			}
			switch heads.add(seen.String()); {
			case !strings.Contains(seen.String(), basic("me", "p@ss")):
				_, _ = io.WriteString(conn, "HTTP/1.1 407 Who\r\n\r\n")
			case r.Method == http.MethodConnect:
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"+r.Host)
				echo(conn)
			default:
				_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(r.RequestURI), r.RequestURI)
			}
		}
	})
	return heads
}

func httpProxy(password string, resolvesNames bool) func(*egress.Options) {
	return func(o *egress.Options) {
		o.HTTPProxy = egress.HTTPProxy{URL: network.NewSecret("http://me:" + password + "@proxy.corp:3128"), NoProxy: "near.test, 203.0.113.9", ResolvesNames: resolvesNames}
	}
}

func TestConnectionsGoThroughTheOperatorsHTTPProxyWithACheckedAddress(t *testing.T) {
	x := newExtendedWorld(t, httpProxy("p%40ss", false))
	heads := x.serveCompanyProxy()
	x.announceAt(otherIP+":22", "203.0.113.9:22")
	x.zone.Set("near.test", otherIP)
	x.zone.Set("private.test", "10.0.0.1")
	x.profile.DefaultDNSServers = addrs(dnsIP)
	x.put(only(svc+":22", "near.test:22", "private.test:22", "203.0.113.9", "203.0.113.10"))
	x.lookUp(svc, "near.test")

	assert.Equal(t, otherIP+":22", x.serverBehind(box, otherIP+":22"))
	assert.Equal(t, "203.0.113.9:22", x.serverBehind(box, "203.0.113.9:22"))
	assert.Equal(t, http.StatusForbidden, x.boxProxy().connect("private.test:22").status)
	assert.Empty(t, x.serverBehind(box, "203.0.113.11:22"))
	require.Empty(t, heads.all())
	assert.Equal(t, svcIP+":22", x.serverBehind(box, svcIP+":22"))
	assert.Equal(t, "203.0.113.10:22", x.serverBehind(box, "203.0.113.10:22"))
	assert.Len(t, heads.all(), 2)

	x.put(only(svc, otherIP))
	assert.Equal(t, otherIP+":22", x.serverBehind(box, otherIP+":22"))
	assert.Len(t, heads.all(), 2, "an allowed address has the name that was looked up")
	x.put(withDNS(only("near.test:22")))
	assert.Equal(t, otherIP+":22", x.serverBehind(box, otherIP+":22"))
	assert.Len(t, heads.all(), 3, "a tenant's DNS server cannot lead around the proxy")
}

func TestAnHTTPProxyThatResolvesNamesNeedsNoDNS(t *testing.T) {
	x := newExtendedWorld(t, httpProxy("p%40ss", true))
	heads := x.serveCompanyProxy()
	x.put(only("far.test", "far.test:22"))
	standIn := x.addressOf("far.test")
	assert.Equal(t, "far.test:22", x.serverBehind(box, standIn+":22"))
	assert.Empty(t, x.serverBehind(box, standIn+":23"))

	conn := x.dial(standIn + ":80")
	guest := &proxyClient{conn, t, bufio.NewReader(conn)}
	assert.Equal(t, ok("http://far.test/a?b"), guest.ask(proxyHead("GET", "/a?b", "Host: far.test")))
	assert.Equal(t, ok("http://far.test/"), guest.ask(proxyHead("TRACE", "/", "Host: far.test", "Max-Forwards: 0")))
	assert.Equal(t, ok("http://far.test"), guest.ask(proxyHead("OPTIONS", "*", "Host: far.test")))
	assert.Equal(t, http.StatusForbidden, guest.ask(proxyHead("GET", "/", "Host: other.test")).status)
	assert.NotContains(t, strings.Join(heads.all(), ""), "Max-Forwards")
	assert.Subset(t, []string{"proxy.corp"}, x.lookups.all())
	assert.Subset(t, []string{companyProxy}, x.dials.all())
}

// Most proxies refuse a CONNECT to any port but 443.
func TestPlainHTTPNeedsNoTunnelUnderAnyPolicy(t *testing.T) {
	x := newExtendedWorld(t, httpProxy("p%40ss", true))
	x.serveCompanyProxy()
	x.put(only("far.test", "far.test:8080"))
	standIn := x.addressOf("far.test")
	assert.Equal(t, ok("http://far.test:8080/"), x.boxProxy().dial().ask(proxyHead("GET", "http://far.test:8080/")))

	x.put(open)
	assert.Equal(t, ok("http://far.test/"), x.boxProxy().dial().ask(proxyHead("GET", "http://far.test/")))
	conn := x.dial(standIn + ":80")
	guest := &proxyClient{conn, t, bufio.NewReader(conn)}
	assert.Equal(t, ok("http://far.test/"), guest.ask(proxyHead("GET", "/", "Host: far.test")))
}

func TestNothingGoesDirectWhenTheHTTPProxyRefuses(t *testing.T) {
	x := newExtendedWorld(t, httpProxy(secret, false))
	x.serveCompanyProxy()
	x.announceAt(otherIP + ":22")
	x.put(open)
	assert.Empty(t, x.serverBehind(box, otherIP+":22"))
	x.requireRow("failed tcp 203.0.113.2:22 proxy x1")
	assert.Contains(t, x.log(), "got status 407")

	for _, url := range []string{"socks5://a:" + secret + "@b", "http://a:" + secret + "%@b", "http://b:0"} {
		_, err := egress.New(egress.Options{HTTPProxy: egress.HTTPProxy{URL: network.NewSecret(url)}})
		require.ErrorContains(t, err, "Options.HTTPProxy.URL")
		assert.NotContains(t, err.Error(), secret)
	}
}

func TestATenantsDNSAnswerNeverLeadsAroundTheHTTPProxy(t *testing.T) {
	const chosenIP = "203.0.113.66"
	start := func(t *testing.T) (*world, *record[string]) {
		w := newWorld(t, httpProxy("p%40ss", false))
		w.zone.Set("near.test", otherIP)
		w.serveDNS(dnsAddress, &dnsServer{edit: func(m *dnsmessage.Message) {
			for _, answer := range m.Answers {
				answer.Body.(*dnsmessage.AResource).A = addrs(chosenIP)[0].As4()
			}
		}})
		w.echoAt(chosenIP+":22", chosenIP+":443")
		w.put(withDNS(only("near.test")))
		return w, w.serveCompanyProxy()
	}
	t.Run("remembered from an earlier policy", func(t *testing.T) {
		w, _ := start(t)
		w.lookUp("near.test")
		w.put(open)
		assert.False(t, w.reaches(chosenIP+":22", ping), "the proxy speaks first")
		assert.NotContains(t, w.dials.all(), chosenIP+":22")
	})
	t.Run("given while the policy changes", func(t *testing.T) {
		w, heads := start(t)
		next := policytest.Compile(t, w.profile, only("near.test"))
		w.serveDNS(dnsAddress, &dnsServer{edit: func(m *dnsmessage.Message) {
			for _, answer := range m.Answers {
				answer.Body.(*dnsmessage.AResource).A = addrs(chosenIP)[0].As4()
				assert.NoError(t, w.Apply(box, 9, next))
			}
		}})
		assert.False(t, w.reaches(svcIP+":443", hello("near.test")), "the proxy speaks first")
		assert.NotContains(t, w.dials.all(), chosenIP+":443")
		assert.Len(t, heads.all(), 1)
	})
}

func TestAnHTTPSProxyIsVerifiedAndCarriesEverything(t *testing.T) {
	start := func(t *testing.T, served, trusted *identity) (*world, *record[string]) {
		w := newWorld(t, func(o *egress.Options) {
			o.UpstreamRoots = trusted.pool
			o.HTTPProxy = egress.HTTPProxy{URL: network.NewSecret("https://me:p%40ss@proxy.corp:3128"), ResolvesNames: true}
		})
		w.put(only(svc, otherIP))
		return w, w.serveCompanyProxyWith(served)
	}
	id, misnamed := newIdentity(t, "proxy.corp"), newIdentity(t, "other.corp")
	for name, ids := range map[string][2]*identity{"another name": {misnamed, misnamed}, "another root": {id, misnamed}, "no TLS": {nil, id}} {
		t.Run(name, func(t *testing.T) {
			w, heads := start(t, ids[0], ids[1])
			assert.Empty(t, w.serverBehind(box, otherIP+":22"))
			assert.Empty(t, heads.all())
		})
	}

	w, _ := start(t, id, id)
	assert.Equal(t, ok("http://"+svc+"/a"), w.boxProxy().dial().ask(proxyHead("GET", "http://"+svc+"/a", "Host: "+svc)))
	conn, sent := w.dial(otherIP+":22"), strings.Repeat("data", 1<<16)
	go func() {
		_, _ = io.WriteString(conn, sent)
		_ = conn.CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, otherIP+":22"+sent, string(got))

	conn = w.dial(otherIP + ":22")
	_, err = conn.Read(make([]byte, 1))
	require.NoError(t, err)
	w.put(closed)
	requireReset(t, conn)
	eventually(t, func(c *assert.CollectT) { assert.Zero(c, w.MemoryOf(box)) })
}

// Some versions of Squid quote the request on an error page, as text and in a mailto link.
func TestTheGuestCannotReadThePasswordOfTheHTTPProxy(t *testing.T) {
	const password = "word???>>>"
	w := newWorld(t, httpProxy(url.QueryEscape(password), true))
	w.zone.Set("proxy.corp", "10.0.0.8")
	w.put(only(svc))
	page := func(line string) string {
		return line + "\n" + strings.ReplaceAll(url.QueryEscape(line), "+", "%20") + "\n" + basic("you", "public") + "\nb"
	}
	w.serve(companyProxy, func(conn net.Conn) {
		for in := bufio.NewReader(conn); ; {
			r, err := http.ReadRequest(in)
			if err != nil {
				return
			}
			body := r.URL.RawQuery + page("Proxy-Authorization: "+r.Header.Get("Proxy-Authorization"))
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 503 Down\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		}
	})
	guest := w.boxProxy().dial()
	for size := 3850; size < 4100; size++ { // so that a read ends at each byte of the page
		padding := strings.Repeat("a", size)
		got := guest.ask(proxyHead("GET", "http://"+svc+"/?"+padding, "Host: "+svc))
		require.Regexp(t, `^Proxy-Authorization: Basic bWU6\*+\nProxy-Authorization%3A%20Basic%20bWU6\*+\n`+basic("you", "public")+`\nb$`, strings.TrimPrefix(got.body, padding))
	}
	got := guest.ask(proxyHead("GET", "http://"+svc+"/?Proxy-Authorization%3A%20Basic%20bWU6", "Host: "+svc))
	assert.NotContains(t, got.body, "d29yZD8", "after a false start of the guest's own")
}
