package egress_test

import (
	"context"
	"crypto/x509"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

func TestWithNoOptionsALookupOfAnotherNameDoesNotLeave(t *testing.T) {
	w, server := newWorld(t), new(dnsServer)
	w.serveDNS(dnsAddress, server)
	w.put(withDNS(only(svc)))
	assert.Equal(t, dnsmessage.RCodeNameError, ask(t, w.dialDNS("tcp"), query("data.other.example.net")).RCode)
	assert.Empty(t, server.names())
}

func TestANewCAReplacesTheOldWithNoRestart(t *testing.T) {
	_, x := newRulesWorld(t)
	x.serveHTTPS(svcIP, http2, x.site, tellKey)
	x.put(with(only(svc), rule(svc, secret)))
	before := x.guest(box, svcIP, http2, x.ca)
	require.Equal(t, ok(secret), before.get(svc))

	ca, err := egress.NewCA()
	require.NoError(t, err)
	require.NoError(t, x.SetCA(ca))
	require.Error(t, x.SetCA(nil))
	next := &identity{pool: x509.NewCertPool()}
	next.pool.AddCert(ca.Leaf)
	assert.Equal(t, ok(secret), x.guest(box, svcIP, http2, next).get(svc))
	assert.Equal(t, ok(secret), before.get(svc), "an open connection continues")
	_, err = x.guest(box, svcIP, http2, x.ca).try(svc)
	assert.ErrorContains(t, err, "unknown authority")
	assert.NotContains(t, x.log(), "WARN")
}

func TestTheHostsCodeLearnsTheSandboxAndItsOwner(t *testing.T) {
	var seen record[egress.Identity]
	note := func(ctx context.Context) {
		who, _ := egress.IdentityFrom(ctx)
		seen.add(who)
	}
	_, x := newRulesWorld(t, func(o *egress.Options) {
		o.ResolvePlaceholder = func(ctx context.Context, _ string, _ network.Placeholder) (network.Secret, error) {
			note(ctx)
			return network.NewSecret("v"), nil
		}
	})
	require.NoError(t, x.SetOwner(box, "team1"))
	require.Error(t, x.SetOwner("nobody", "team1"))
	x.serveHTTPS(svcIP, http2, x.site, tellKey)
	x.serveDNS(dnsAddress, new(dnsServer))
	x.onDial(svcIP+":443", note)
	x.onDial(dnsAddress, note)
	x.put(with(withDNS(only(svc)), rule(svc, "${e2b.secrets.key}")))
	ask(t, x.dialDNS("udp"), query(svc))
	require.Equal(t, http.StatusOK, x.guest(box, svcIP, http2, x.ca).get(svc).status)
	require.GreaterOrEqual(t, len(seen.all()), 3)
	assert.Subset(t, []egress.Identity{{SandboxID: box, Owner: "team1"}}, seen.all())
}

func TestCloseEndsEveryConnectionAtOnce(t *testing.T) {
	w := newWorld(t)
	w.echoAt(otherIP + ":7")
	w.put(open)
	conn := w.stream(otherIP+":7", ping)
	require.NoError(t, w.Close())
	requireReset(t, conn)
	assert.NoError(t, receive(t, w.served))
}
