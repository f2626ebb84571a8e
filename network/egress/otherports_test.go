package egress_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
)

const db, dbIP, dbIPv6 = "db.example.org", "203.0.113.10", "2001:db8::10"

// zoneServer responds from the world's zone, whose records have a TTL of zero.
func (w *world) zoneServer() *dnsServer {
	return &dnsServer{edit: func(m *dnsmessage.Message) {
		m.Response, m.Answers = false, nil
		packed, _ := m.Pack()
		_ = m.Unpack(w.zone.Respond(packed))
	}}
}

// lookUp makes the guest ask the DNS filter for the IPv4 and IPv6 addresses of names.
func (w *world) lookUp(names ...string) {
	w.t.Helper()
	conn := w.dialDNS("udp")
	defer conn.Close()
	for _, name := range names {
		m := query(name)
		ask(w.t, conn, m)
		m.Questions[0].Type = dnsmessage.TypeAAAA
		ask(w.t, conn, m)
	}
}

// announceAt runs servers that speak first, as SSH does. Each says its address.
func (w *world) announceAt(addresses ...string) {
	for _, address := range addresses {
		w.serve(address, func(conn net.Conn) {
			_, _ = io.WriteString(conn, address)
			echo(conn)
		})
	}
}

// serverBehind returns the server that a silent client reaches, or "" if it is refused.
func (w *world) serverBehind(id, destination string) string {
	w.t.Helper()
	conn := w.dialAs(id, destination)
	defer conn.Close()
	banner := make([]byte, 64)
	n, err := conn.Read(banner)
	require.NotErrorIs(w.t, err, os.ErrDeadlineExceeded, destination)
	return string(banner[:n])
}

// portCases say whether a guest that wants host, at ip, may reach a port there.
var portCases = []struct {
	entry, host, ip string
	port            int
	allowed         bool
}{
	{db + ":5432", db, dbIP, 5432, true},
	{db + ":5432", db, dbIPv6, 5432, true},
	{db + ":5432", db, dbIP, 22, false},
	{db + ":5432", svc, svcIP, 5432, false},
	{db + ":5000-6000", db, dbIP, 5432, true},
	{db + ":5433-6000", db, dbIP, 5432, false},
	{"*.example.org:22", db, dbIP, 22, true},
	{"*.example.org:22", "other.test", otherIP, 22, false},
	{"*.example.org:22", "private.example.org", "10.0.0.5", 22, false},
	{db, db, dbIP, 5432, false},
	{dbIP + ":5432", "", dbIP, 5432, true},
	{dbIP + ":5432", "", dbIP, 22, false},
	{dbIP + ":5432/udp", "", dbIP, 5432, false},
	{dbIP + ":443", "", dbIP, 443, true},
	{"203.0.113.0/24:22", "", svcIP, 22, true},
	{"[" + dbIPv6 + "]:22", "", dbIPv6, 22, true},
	{"0.0.0.0/0:22", "", "10.0.0.5", 22, false},
}

func TestEntriesWithPorts(t *testing.T) {
	for _, c := range portCases {
		destination := net.JoinHostPort(c.ip, fmt.Sprint(c.port))
		t.Run(c.entry+" to "+destination, func(t *testing.T) {
			x := newExtendedWorld(t)
			x.announceAt(destination)
			x.put(withDNS(only(c.entry, "unrelated.test")))
			if c.host != "" {
				x.zone.Set(c.host, c.ip)
				x.lookUp(c.host)
			}
			if c.allowed {
				assert.Equal(t, destination, x.serverBehind(box, destination))
			} else {
				assert.Empty(t, x.serverBehind(box, destination))
				assert.NotContains(t, x.dials.all(), destination)
			}
		})
	}
}

func newDatabaseWorld(t *testing.T, entries ...string) *extended {
	x := newExtendedWorld(t)
	x.zone.Set(db, dbIP)
	x.announceAt(dbIP+":5432", svcIP+":5432", otherIP+":5432")
	x.put(withDNS(only(append(entries, db+":5432")...)))
	return x
}

func TestOnlyASandboxsOwnLookupGivesAnAddressItsName(t *testing.T) {
	x := newDatabaseWorld(t)
	x.putFor("neighbor", withDNS(only(db+":5432")))
	assert.Empty(t, x.serverBehind(box, dbIP+":5432"))
	x.lookUp(db)
	assert.NotEmpty(t, x.serverBehind(box, dbIP+":5432"))
	assert.Empty(t, x.serverBehind("neighbor", dbIP+":5432"))

	assert.True(t, resolves(t, framedConn{x.dialAs("neighbor", dnsAddress)}, db))
	assert.NotEmpty(t, x.serverBehind("neighbor", dbIP+":5432"), "a lookup over TCP counts too")

	x.Detach(box)
	x.put(withDNS(only(db + ":5432")))
	assert.Empty(t, x.serverBehind(box, dbIP+":5432"), "a new attachment starts with no names")
}

func TestAnOldAddressLeadsToTheNamesPresentServer(t *testing.T) {
	x := newDatabaseWorld(t)
	x.lookUp(db)
	x.zone.Set(db, otherIP)
	assert.Equal(t, otherIP+":5432", x.serverBehind(box, dbIP+":5432"))
	x.lookUp(db)
	assert.Equal(t, otherIP+":5432", x.serverBehind(box, dbIP+":5432"))
	assert.NotContains(t, x.dials.all(), dbIP+":5432", "another party may have that address now")

	x.zone.Set(db, svcIP, otherIP, dbIP)
	assert.Equal(t, dbIP+":5432", x.serverBehind(box, dbIP+":5432"), "the guest's choice among the name's addresses")

	x.zone.Set(db, "10.0.0.5")
	assert.Empty(t, x.serverBehind(box, dbIP+":5432"))
	assert.NotContains(t, x.dials.all(), "10.0.0.5:5432")
}

func TestLookupsOfWebServersDoNotEvictANameWithAPort(t *testing.T) {
	x := newDatabaseWorld(t, "*.web.test")
	x.lookUp(db)
	var names []string
	for i := range 50 {
		var ips []string
		for j := range 60 {
			ips = append(ips, fmt.Sprint("203.0.113.", 100+j))
		}
		names = append(names, fmt.Sprint("n", i, ".web.test"))
		x.zone.Set(names[i], ips...)
	}
	x.lookUp(names...)
	assert.NotEmpty(t, x.serverBehind(box, dbIP+":5432"))
}

func TestANameBehindACNAMEWorksOnItsPort(t *testing.T) {
	for _, followsCNAME := range []bool{false, true} {
		for _, more := range []string{"unrelated.test", "edge.test"} {
			x := newDatabaseWorld(t, more)
			x.zone.SetCNAME("alias.example.org", "edge.test")
			x.zone.Set("edge.test", otherIP)
			x.put(withDNS(only("alias.example.org:5432", more)))
			x.lookUp("alias.example.org")
			if followsCNAME { // and gets another address
				x.zone.Set("edge.test", svcIP)
				x.lookUp("edge.test")
			}
			destination := x.zone.Lookup("edge.test")[0].String() + ":5432"
			assert.Equal(t, destination, x.serverBehind(box, destination))
			x.requireRow("allowed tcp alias.example.org " + destination + " allowOut alias.example.org:5432 x1")
		}
	}
}

func TestANameThatSharesAnAddressReachesTheAllowedNamesServer(t *testing.T) {
	x := newDatabaseWorld(t, svc)
	x.zone.Set(svc, dbIP)
	x.lookUp(db, svc)
	x.zone.Set(db, otherIP)
	assert.Equal(t, otherIP+":5432", x.serverBehind(box, dbIP+":5432"))
	x.requireRow("allowed tcp db.example.org 203.0.113.2:5432 allowOut db.example.org:5432 x1")
}

func TestANameOnAnotherPortGoesThroughTheProxy(t *testing.T) {
	x := newDatabaseWorld(t)
	targets := x.serveSOCKS(nil)
	x.put(with(withDNS(only(db, db+":5432", otherIP+":5432")), viaProxy))
	x.lookUp(db)
	assert.Equal(t, svcIP+":5432", x.serverBehind(box, dbIP+":5432"), "the server that the proxy knows by the name")
	assert.Equal(t, otherIP+":5432", x.serverBehind(box, otherIP+":5432"))
	assert.Empty(t, x.serverBehind(box, otherIP+":22"))
	assert.Equal(t, []string{db + ":5432", otherIP + ":5432"}, targets.all())
	assert.Empty(t, x.lookups.all())
}

func TestAnUpdateAppliesToANameOnAnotherPort(t *testing.T) {
	x := newDatabaseWorld(t)
	x.put(withDNS(only(db)))
	x.lookUp(db)
	assert.Empty(t, x.serverBehind(box, dbIP+":5432"))
	x.requireEvent(event(dbIP+":5432", db, false, network.ReasonDenyOut, network.AllTraffic))

	x.put(withDNS(only(db + ":5432")))
	conn := x.dial(dbIP + ":5432") // with no new lookup
	_, err := io.ReadFull(conn, make([]byte, len(dbIP+":5432")))
	require.NoError(t, err)
	x.put(withDNS(only("*.example.org:5000-6000")))
	require.NoError(t, echoes(conn, ping))
	x.put(withDNS(only(db, db+":22")))
	requireReset(t, conn)
}

func TestAPortCanHaveBothRequestEntriesAndPlainNames(t *testing.T) {
	x := newExtendedWorld(t)
	x.zone.Set(db, dbIP)
	x.announceAt(dbIP + ":8080")
	x.put(withDNS(only(db+":8080", "GET http://"+svc+":8080/ok")))
	x.lookUp(db)
	assert.Equal(t, dbIP+":8080", x.serverBehind(box, dbIP+":8080"))

	x.zone.Set(svc, dbIP)
	x.lookUp(svc, db)
	assert.Equal(t, dbIP+":8080", x.serverBehind(box, dbIP+":8080"), "a silent client, at a shared address")
	conn := x.dial(dbIP + ":8080")
	_, err := io.WriteString(conn, "DELETE /ok HTTP/1.1\r\nHost: "+svc+":8080\r\n\r\n")
	require.NoError(t, err)
	response, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(string(response), fmt.Sprint("HTTP/1.1 ", http.StatusForbidden)), "%s", response)
	require.NoError(t, conn.Close())
}

func TestTheParentsOfNamesWithPortsOrRequestsExist(t *testing.T) {
	x := newExtendedWorld(t)
	x.put(withDNS(only(db+":5432", "GET https://api.example.com/*")))
	conn := x.dialDNS("udp")
	for parent, code := range map[string]dnsmessage.RCode{
		"example.org": dnsmessage.RCodeSuccess, "example.com": dnsmessage.RCodeSuccess, "example.net": dnsmessage.RCodeNameError,
	} {
		m := query(parent)
		m.Questions[0].Type = dnsmessage.TypeNS
		assert.Equal(t, code, ask(t, conn, m).RCode, parent)
	}
}
