package egress_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

const companyProxy = "10.0.0.8:3128"

// serveCompanyProxy runs an HTTP proxy whose tunnels say their target and then echo. It
// responds to any other request with its head. It returns the heads that it has read.
func (w *world) serveCompanyProxy() *record[string] {
	heads := new(record[string])
	w.zone.Set("proxy.corp", "10.0.0.8")
	w.serve(companyProxy, func(conn net.Conn) {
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
	assert.Equal(t, http.StatusForbidden, guest.ask(proxyHead("GET", "/", "Host: other.test")).status)
	assert.NotContains(t, strings.Join(heads.all(), ""), "Max-Forwards")
	assert.Subset(t, []string{"proxy.corp"}, x.lookups.all())
	assert.Subset(t, []string{companyProxy}, x.dials.all())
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
