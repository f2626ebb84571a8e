package egress_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network/egress"
)

// addressOf makes the guest look a name up, and returns its one IPv4 address.
func (w *world) addressOf(name string) string {
	w.t.Helper()
	conn := w.dialDNS("udp")
	defer conn.Close()
	answers := ask(w.t, conn, query(name)).Answers
	require.Len(w.t, answers, 1, name)
	return netip.AddrFrom4(answers[0].Body.(*dnsmessage.AResource).A).String()
}

func services(t *testing.T, texts ...string) func(*egress.Options) {
	return func(o *egress.Options) {
		for _, text := range texts {
			s, err := egress.ParseService(text)
			require.NoError(t, err)
			o.Services = append(o.Services, s)
		}
	}
}

func TestAServiceIsReachedOnlyByItsNameAndPort(t *testing.T) {
	const ownIP = "192.0.2.80"
	for _, ip := range []string{"10.20.30.40", ownIP} {
		x := newExtendedWorld(t, services(t, "db.internal:5432="+ip+":15432", "Cache.Internal.:5432="+ip+":16379", "mirror.internal:443="+ip+":8443"))
		x.SetHostAddress(netip.MustParseAddr(ownIP))
		x.announceAt(ip+":15432", ip+":16379", ip+":22")
		x.echoAt(ip + ":8443")
		x.zone.Set("mine.test", ip)
		x.zone.Set("db.internal", ip)
		entries := []string{"db.internal:5432", "db.internal:22", "cache.internal:6379", "mirror.internal", "mine.test:15432"}
		x.put(withDNS(only(entries...)))

		standIn := x.addressOf("db.internal")
		assert.True(t, egress.StandInRange().Contains(netip.MustParseAddr(standIn)))
		assert.Equal(t, ip+":15432", x.serverBehind(box, standIn+":5432"))
		assert.True(t, x.reaches(x.addressOf("mirror.internal")+":443", hello("mirror.internal")))
		assert.Equal(t, ok(""), x.boxProxy().connect("db.internal:5432"))

		assert.Empty(t, x.serverBehind(box, standIn+":22"), "another port")
		assert.Empty(t, x.serverBehind(box, x.addressOf("cache.internal")+":5432"), "a port that no entry has")
		assert.Empty(t, x.serverBehind(box, x.addressOf("mine.test")+":15432"), "the tenant's own DNS answer")
		assert.Empty(t, x.serverBehind(box, ip+":15432"), "the address itself")
		assert.False(t, x.reaches(standIn+":443", hello("other.test")))

		conn := x.dial(standIn + ":5432")
		_, err := conn.Read(make([]byte, 64))
		require.NoError(t, err)
		x.put(with(withDNS(only(entries...)), viaProxy))
		require.NoError(t, echoes(conn, ping), "a service does not use the tenant's proxy")
		x.put(open)
		requireReset(t, conn)
		assert.Empty(t, x.serverBehind(box, standIn+":5432"), "an open policy names no service")
	}
}

func TestABadServiceIsRefused(t *testing.T) {
	for _, text := range []string{"", "a.test=10.0.0.1:80", "a.test:80=10.0.0.1", "a.test:80=b.test:80", "*.test:80=10.0.0.1:80", "10.0.0.2:80=10.0.0.1:80", "a.test:0=10.0.0.1:80", "a.test:80=0.0.0.0:80"} {
		_, err := egress.ParseService(text)
		assert.ErrorContains(t, err, "such as mirror.internal:443=10.0.0.5:8443", text)
	}
	var options egress.Options
	services(t, "a.test:80=10.0.0.1:80", " A.test:80 = [fd00::1]:80")(&options)
	_, err := egress.New(options)
	assert.ErrorContains(t, err, "already lead to 10.0.0.1:80")
}
