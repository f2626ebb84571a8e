package egress_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/internal/testkit/policytest"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

func (x *extended) logOf(id string) connlog.Log {
	log, _ := x.recorder.ReadLog(context.Background(), id)
	return log
}

func (x *extended) rows(id string) (rows []string) {
	for _, r := range x.logOf(id).Entries {
		text := fmt.Sprintln(r.Outcome, r.Protocol, r.Host, netip.AddrPortFrom(r.IP, r.Port), r.Method, r.Path, r.Reason, r.Entry, fmt.Sprint("x", r.Count))
		rows = append(rows, strings.Join(strings.Fields(text), " "))
	}
	return rows
}

func (x *extended) requireRow(want string) {
	x.t.Helper()
	eventually(x.t, func(c *assert.CollectT) { assert.Contains(c, x.rows(box), want) })
}

func TestEachConnectionAndQueryGetsOneRow(t *testing.T) {
	x := newExtendedWorld(t)
	x.echoAt(svcIP+":443", otherIP+":22")
	x.zone.SetCNAME("alias.test", "edge.test")
	x.zone.Set("edge.test", svcIP)
	x.zone.Set("private.test", "10.0.0.5")
	x.put(withDNS(only(svc, otherIP, "alias.test", "typo.test", "private.test")))
	for range 2 {
		x.reaches("203.0.113.9:443", hello(svc))
	}
	x.reaches(otherIP+":22", ping)
	x.reaches(svcIP+":22", ping)
	x.reaches(svcIP+":443", hello("denied.test"))
	x.reaches(svcIP+":443", hello("private.test"))
	x.reaches(svcIP+":80", request("denied.test"))
	for _, protocol := range []string{"udp", "tcp"} {
		conn := x.dialDNS(protocol)
		for _, name := range []string{"alias.test", "edge.test", "denied.test", "typo.test"} {
			ask(t, conn, query(name))
		}
	}
	assert.ElementsMatch(t, []string{
		"allowed tcp svc.example.org 203.0.113.1:443 allowOut svc.example.org x2",
		"allowed tcp 203.0.113.2:22 allowOut 203.0.113.2 x1",
		"denied tcp 203.0.113.1:22 denyOut 0.0.0.0/0 x1",
		"denied tcp denied.test 203.0.113.1:443 denyOut 0.0.0.0/0 x1",
		"denied tcp private.test 10.0.0.5:443 blocked 10.0.0.0/8 x1",
		"denied tcp denied.test 203.0.113.1:80 denyOut 0.0.0.0/0 x1",
		"allowed dns alias.test 198.51.100.53:53 allowOut alias.test x2",
		"allowed dns edge.test 198.51.100.53:53 cname alias.test x2",
		"denied dns denied.test 198.51.100.53:53 dnsFilter x2",
		"failed dns typo.test 198.51.100.53:53 noSuchName typo.test x2",
	}, x.rows(box))
}

type dialerFunc func(ctx context.Context, protocol, address string) (net.Conn, error)

func (d dialerFunc) DialContext(ctx context.Context, protocol, address string) (net.Conn, error) {
	return d(ctx, protocol, address)
}

func TestAFailureHasItsReason(t *testing.T) {
	const silent = "203.0.113.99"
	for name, c := range map[string]struct {
		reason network.Reason
		update string
		setUp  func(*extended)
	}{
		"no such name": {connlog.ReasonNoSuchName, only(svc), func(x *extended) { x.zone.Set(svc) }},
		"closed port":  {connlog.ReasonRefused, only(svc), func(x *extended) { _ = x.listenAt(svcIP + ":443").Close() }},
		"silence":      {connlog.ReasonTimedOut, only(svc), func(x *extended) { x.zone.Set(svc, silent) }},
		"other error":  {connlog.ReasonUnreachable, only(svc), func(*extended) {}},

		"dead proxy":           {connlog.ReasonProxy, with(only(svc), viaProxy), func(x *extended) { _ = x.listenAt(proxyAddress).Close() }},
		"unknown proxy":        {connlog.ReasonProxy, with(only(svc), proxy("proxy.example.org:1080", secret, "")), func(*extended) {}},
		"wrong password":       {connlog.ReasonProxy, with(only(svc), proxy(proxyAddress, "wrong", "")), func(x *extended) { x.serveSOCKS(nil) }},
		"closed, behind proxy": {connlog.ReasonRefused, with(only(svc), viaProxy), func(x *extended) { x.serveSOCKS(nil) }},
	} {
		t.Run(name, func(t *testing.T) {
			x := newExtendedWorld(t, func(o *egress.Options) {
				world := o.Dialer
				o.Dialer = dialerFunc(func(ctx context.Context, protocol, address string) (net.Conn, error) {
					if address == silent+":443" {
						return nil, &net.OpError{Op: "dial", Err: os.ErrDeadlineExceeded}
					}
					return world.DialContext(ctx, protocol, address)
				})
			})
			c.setUp(x)
			x.put(c.update)
			err := tls.Client(x.dial(svcIP+":443"), &tls.Config{ServerName: svc}).Handshake()
			assert.ErrorContains(t, err, "reset", "an outage gets no alert")

			rows, events := x.logOf(box).Entries, x.events.all()
			require.Len(t, rows, 1)
			assert.Equal(t, fmt.Sprint(connlog.Failed, svc, c.reason, svc), fmt.Sprint(rows[0].Outcome, rows[0].Host, rows[0].Reason, rows[0].Entry))
			require.Len(t, events, 1)
			assert.True(t, events[0].Decision.Allowed)
			assert.Equal(t, c.reason, events[0].Failure)
		})
	}
}

func TestAFailedLookupHasItsReason(t *testing.T) {
	for code, reason := range map[dnsmessage.RCode]string{dnsmessage.RCodeRefused: "refused", dnsmessage.RCodeServerFailure: "unreachable"} {
		x := newExtendedWorld(t)
		x.serveDNS(dnsAddress, respondsWith(code))
		x.put(withDNS(only(svc)))
		assert.Equal(t, code, ask(t, x.dialDNS("udp"), query(svc)).RCode)
		x.requireRow("failed dns svc.example.org 198.51.100.53:53 " + reason + " svc.example.org x1")
	}
}

func TestAWrongCertificateIsInTheLog(t *testing.T) {
	x := newExtendedWorld(t)
	x.serveHTTPS(svcIP, http1, newIdentity(t, svc), tellKey)
	x.put(with(only(svc), rule(svc, secret)))
	assert.Equal(t, http.StatusBadGateway, x.guest(box, svcIP, http2, x.ca).get(svc).status)
	x.requireRow("failed tcp svc.example.org 203.0.113.1:443 certificate svc.example.org x1")
	eventually(t, func(c *assert.CollectT) { assert.Len(c, x.events.all(), 2, "the connection, and the failed request") })
}

func TestASecretThatIsNotSentIsInTheLogByName(t *testing.T) {
	x := newExtendedWorld(t, func(o *egress.Options) {
		o.ResolvePlaceholder = func(ctx context.Context, _ string, p network.Placeholder) (network.Secret, error) {
			value := map[string]string{"lines": "\r\nX-Other: 1", "zero": "\x00"}[p.Name]
			err := map[string]error{"gone": network.ErrSecretMissing, "foreign": network.ErrSecretRefused, "down": errors.New("no database")}[p.Name]
			if err != nil {
				return network.Secret{}, fmt.Errorf("%s: %w", secret, err)
			}
			return network.NewSecret(secret + " for " + network.RequestHost(ctx) + value), nil
		}
	})
	x.serveHTTPS(svcIP, http1, x.site, tellKey)
	g := x.guest(box, svcIP, http2, x.ca)
	for name, reason := range map[string]string{
		"gone": "secretMissing", "foreign": "secretRefused", "lines": "secretRefused", "zero": "secretRefused", "down": "secretUnavailable",
	} {
		x.put(with(only(svc), rule(svc, "${e2b.secrets.good} ${e2b.secrets."+name+"} ${e2b.secrets.last}")))
		got := g.get(svc)
		assert.Equal(t, http.StatusBadGateway, got.status)
		assert.NotContains(t, got.body, secret)
		x.requireRow("failed tcp svc.example.org 203.0.113.1:443 " + reason + " " + name + " x1")
	}
	assert.Empty(t, x.requests.all())
	assert.NotContains(t, fmt.Sprint(x.rows(box)), secret)

	x.put(with(only(svc), rule("*.example.org", "${e2b.secrets.good}")))
	assert.Equal(t, ok(strings.Repeat("*", len(secret+" for "+svc))), g.get("SVC.example.org"))
}

func TestLimitsAndUpdatesAreInTheLog(t *testing.T) {
	x := newExtendedWorld(t, func(o *egress.Options) { o.MaxConnections = 1 })
	x.echoAt(svcIP + ":22")
	x.put(withDNS(only(svcIP, svc)))
	conn := x.stream(svcIP+":22", ping)
	assert.False(t, x.reaches(svcIP+":22", ping))
	assert.False(t, resolves(t, x.dialDNS("udp"), svc))
	x.put(closed)
	requireReset(t, conn)
	x.requireRow("denied tcp 203.0.113.1:22 limit x1")
	x.requireRow("denied dns svc.example.org 198.51.100.53:53 limit x1")
	x.requireRow("denied tcp 203.0.113.1:22 denyOut 0.0.0.0/0 x1")
}

func TestALogSurvivesAPauseAndStaysWithItsSandbox(t *testing.T) {
	x := newExtendedWorld(t)
	const row = "denied dns denied.test 198.51.100.53:53 dnsFilter x"
	askAs := func(id string) {
		require.NoError(t, x.Attach(id, addrs("127.0.0.1")))
		require.NoError(t, x.Apply(id, 1, policytest.Compile(t, x.profile, withDNS(only(svc)))))
		resolves(t, x.dialDNS("udp"), "denied.test")
		x.Detach(id)
	}
	askAs(box)
	askAs("next") // in the same slot
	askAs(box)
	assert.Equal(t, []string{row + "2"}, x.rows(box))
	assert.Equal(t, []string{row + "1"}, x.rows("next"))

	x.recorder.Remove(box)
	askAs(box)
	assert.Equal(t, []string{row + "1"}, x.rows(box))
}

func TestTheSuggestionOpensWhatTheGatewayDenied(t *testing.T) {
	atEachSite(t, func(t *testing.T, x *extended, s site) {
		x.zone.Set(db, dbIP)
		x.announceAt(dbIP + ":5432")
		entries := []string{"GET " + s.origin() + "/read", db}
		job := func() string {
			x.lookUp(svc, db)
			v := x.visitor(s)
			defer v.transport.CloseIdleConnections()
			return fmt.Sprint(v.do("GET /read").status, v.do("POST /write").status, v.do("HEAD /read").status, " ", x.serverBehind(box, dbIP+":5432"))
		}
		x.put(withDNS(only(entries...)))
		require.Equal(t, "200 403 403 ", job())
		x.requireRow(fmt.Sprintf("denied http %s %s:%s HEAD /read denyOut 0.0.0.0/0 x1", svc, svcIP, s.port))

		config := network.Config{Egress: network.Egress{AllowOut: entries, DenyOut: []string{network.AllTraffic}, DNSServers: []string{dnsIP}}}
		suggestion := connlog.Suggest(x.logOf(box), connlog.SuggestOptions{Profile: x.profile, Config: config})
		assert.ElementsMatch(t, []string{db + ":5432", "POST " + s.origin() + "/write", "HEAD " + s.origin() + "/read"}, suggestion.Denied)
		x.put(withDNS(only(append(suggestion.AllowOut, suggestion.Denied...)...)))
		assert.Equal(t, "200 200 200 "+dbIP+":5432", job())
	})
}

func TestADeniedNameGetsATLSAlert(t *testing.T) {
	w := newWorld(t)
	w.put(only(svc))
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		err := tls.Client(w.dial(svcIP+":443"), &tls.Config{ServerName: "denied.test", MaxVersion: version}).Handshake()
		assert.EqualError(t, err, "remote error: tls: access denied")
	}
}

func TestRealClientsShowTheTLSAlert(t *testing.T) {
	w := newWorld(t, func(o *egress.Options) {
		o.Identify = func(context.Context, net.Conn) (string, netip.AddrPort, error) {
			return box, netip.MustParseAddrPort(svcIP + ":443"), nil
		}
	})
	w.put(only(svc))
	gateway := w.listener.Addr().String()
	for program, args := range map[string][]string{
		"curl":    {"-q", "-sS", "--noproxy", "*", "--connect-to", "::" + gateway, "https://denied.test/"},
		"openssl": {"s_client", "-connect", gateway, "-servername", "denied.test"},
	} {
		output, err := exec.CommandContext(deadline(t), testenv.Program(t, program), args...).CombinedOutput()
		assert.Error(t, err)
		assert.Regexp(t, "(?i)access.denied|access was denied", string(output), program)
	}
}

func TestEventsHaveDurationsAndRequests(t *testing.T) {
	const delay = 20 * time.Millisecond
	x := newExtendedWorld(t)
	x.echoAt(svcIP + ":80")
	x.onDial(svcIP+":80", func(context.Context) { time.Sleep(delay) })
	x.onDial(dnsAddress, func(context.Context) { time.Sleep(delay) })
	x.put(withDNS(only("POST http://" + svc + "/*")))
	resolves(t, x.dialDNS("udp"), svc)
	conn := x.dial(svcIP + ":80")
	defer conn.Close()
	_, err := io.WriteString(conn, "GET /a?b"+toSvc+"\r\n")
	require.NoError(t, err)
	_, _ = io.ReadAll(conn)

	events := x.events.all()
	require.Len(t, events, 3)
	assert.GreaterOrEqual(t, x.durations.all()[0], delay)
	assert.GreaterOrEqual(t, x.durations.all()[1], delay)
	assert.Equal(t, "GET /a", events[2].Destination.Method+" "+events[2].Destination.Path)
}

func TestQueriesThatOverflowTheQueueCountAsDropped(t *testing.T) {
	const queueLength = 1024
	unblock := make(chan struct{})
	x := newExtendedWorld(t, func(o *egress.Options) {
		o.OnDecision = func(e egress.Event) {
			if !e.Decision.Allowed {
				<-unblock
			}
		}
	})
	x.put(withDNS(only(svc)))
	conn := x.dialDNS("udp")
	for i := range queueLength {
		if post(t, conn, query("denied.test")); i%64 == 0 {
			require.True(t, resolves(t, conn, svc)) // so that the socket's buffer cannot overflow
		}
	}
	post(t, conn, query("denied.test"))
	assert.Eventually(t, func() bool { return x.logOf(box).Dropped == 1 }, patience, time.Millisecond)
	close(unblock)
	x.requireRow(fmt.Sprint("denied dns denied.test 198.51.100.53:53 dnsFilter x", queueLength))
}
