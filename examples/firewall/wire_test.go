package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
)

// wire has servers for each of trafficKinds, and sends real traffic to them. Its
// methods return nil if the traffic reached its server.
type wire struct{ roots *x509.CertPool }

// probe is one attempt to reach a destination.
type probe struct {
	guest guest
	network.Destination
	expectAllowed bool
}

func newWire(f *fixture) *wire {
	for _, s := range sites {
		f.zone.Set(s.name, s.addr)
	}
	f.serveWeb(nil)
	for _, port := range []string{":7", ":22"} {
		require.NoError(f.t, f.in.ServeEcho(port))
	}
	for _, port := range []string{":80", ":443"} {
		require.NoError(f.t, f.in.ServeUDP(port, func(data []byte) []byte { return data }))
	}
	for _, resolver := range resolvers {
		if resolver != gatewayDNSAddr {
			require.NoError(f.t, f.in.ServeDNS(resolver+":53", &f.zone))
		}
	}
	require.NoError(f.t, f.in.ServeSOCKS(netip.MustParseAddrPort(socksIP+":"+socksPort), "tenant", "password", &f.zone))
	root, err := os.ReadFile(f.rootFile)
	require.NoError(f.t, err)
	w := &wire{roots: x509.NewCertPool()}
	require.True(f.t, w.roots.AppendCertsFromPEM(append(root, f.node.CACert()...)))
	return w
}

// dial gives a datagram that should be denied only a short time for its response,
// since the denial may be silent. A slow machine can then miss a fault, but cannot
// report a false one.
func (p probe) dial(protocol string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), netnstest.Patience)
	defer cancel()
	conn, err := p.guest.DialContext(ctx, protocol, p.Addr.String())
	if err != nil {
		return nil, err
	}
	wait := netnstest.Patience
	if protocol == "udp" && !p.expectAllowed {
		wait = 50 * time.Millisecond
	}
	return conn, conn.SetDeadline(time.Now().Add(wait))
}

func (p probe) echo(protocol string) error {
	conn, err := p.dial(protocol)
	if err != nil {
		return err
	}
	defer conn.Close()
	return netnstest.Echo(conn)
}

func (*wire) echoTCP(p probe) error { return p.echo("tcp") }
func (*wire) echoUDP(p probe) error { return p.echo("udp") }

func (w *wire) get(p probe) error {
	url := "http://"
	if p.Addr.Port() == 443 {
		url = "https://"
	}
	if url += p.Host; p.Host == "" {
		url += p.Addr.String()
	}
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return p.dial("tcp") },
		// The server's certificate has no addresses.
		TLSClientConfig: &tls.Config{RootCAs: w.roots, InsecureSkipVerify: p.Host == ""},
	}}
	response, err := client.Get(url + p.Path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, body)
	}
	return err
}

func (*wire) lookUp(p probe, protocol string) error {
	conn, err := p.dial(protocol)
	if err != nil {
		return err
	}
	defer conn.Close()
	query := packQuery(p.Host)
	var length [2]byte
	if protocol == "tcp" {
		query = append(binary.BigEndian.AppendUint16(nil, uint16(len(query))), query...)
	}
	if _, err = conn.Write(query); err == nil && protocol == "tcp" {
		_, err = io.ReadFull(conn, length[:])
	}
	if err != nil {
		return err
	}
	header := make([]byte, 12)
	if _, err := io.ReadFull(conn, header); err != nil {
		return err
	}
	if code := dnsmessage.RCode(header[3] & 0x0f); code != dnsmessage.RCodeSuccess {
		return fmt.Errorf("the response is %v", code)
	}
	return nil
}

func packQuery(name string) []byte {
	query := dnsmessage.Message{Questions: []dnsmessage.Question{
		{Name: dnsmessage.MustNewName(name + "."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET},
	}}
	packed, _ := query.Pack()
	return packed
}
