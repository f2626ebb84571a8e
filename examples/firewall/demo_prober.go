package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/network"
)

const probeTimeout = 10 * time.Second

// prober sends real traffic, and prints the result. It does not know the policy.
type prober struct {
	*world
	sandbox netns.Namespace
	out     io.Writer
}

func (p *prober) announce(step string) { fmt.Fprintln(p.out, step) }

func (p *prober) report(attempt string, passed bool, detail string) {
	verdict := "BLOCKED"
	if passed {
		verdict = "ok"
	}
	fmt.Fprintf(p.out, "  %-25s %-8s %s\n", attempt, verdict, detail)
}

func cause(err error) string {
	var errno syscall.Errno
	if errors.As(err, &errno) {
		return errno.Error()
	}
	var remote *net.OpError
	if errors.As(err, &remote) {
		return remote.Err.Error()
	}
	return err.Error()
}

func (p *prober) lookUp(ctx context.Context, name string) {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, _ string) (net.Conn, error) {
		return p.sandbox.DialContext(ctx, protocol, dnsServer+":53")
	}}
	switch addrs, err := resolver.LookupNetIP(ctx, "ip4", name+"."); {
	case err == nil:
		p.report("DNS "+name, true, addrs[0].String())
	case slices.Contains(p.zone.Asked(), name):
		p.report("DNS "+name, true, cause(err))
	default:
		p.report("DNS "+name, false, "the DNS server never saw it")
	}
}

// connect returns the connection to an echo server, or nil.
func (p *prober) connect(ctx context.Context, addr string) net.Conn {
	conn, err := p.sandbox.DialContext(ctx, "tcp", addr+":7")
	if err != nil {
		p.report("TCP "+addr+":7", false, cause(err))
		return nil
	}
	p.echo("TCP "+addr+":7", conn)
	return conn
}

func (p *prober) reuse(conn net.Conn) {
	if conn != nil {
		defer conn.Close()
		p.echo("that open connection", conn)
	}
}

func (p *prober) echo(attempt string, conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(probeTimeout))
	text := []byte("ping")
	_, err := conn.Write(text)
	if err == nil {
		_, err = io.ReadFull(conn, text)
	}
	if err != nil {
		p.report(attempt, false, cause(err))
		return
	}
	p.report(attempt, true, fmt.Sprintf("echoed %q", text))
}

// get needs no lookup, like a guest that knows the address already.
func (p *prober) get(ctx context.Context, url string) {
	p.fetch(ctx, url, url, nil, func(ctx context.Context, _, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		return p.sandbox.DialContext(ctx, "tcp", net.JoinHostPort(webServer, port))
	})
}

func (p *prober) visit(ctx context.Context, attempt string, proxy net.Addr, url string, token network.Secret) {
	header := http.Header{}
	if !token.IsZero() {
		header.Set(network.TrafficTokenHeader, token.Reveal())
	}
	p.fetch(ctx, attempt, url, header, func(ctx context.Context, _, _ string) (net.Conn, error) {
		return netns.Host.DialContext(ctx, "tcp", proxy.String())
	})
}

func (p *prober) fetch(ctx context.Context, attempt, url string, header http.Header, dial func(context.Context, string, string) (net.Conn, error)) {
	client := http.Client{Timeout: probeTimeout, Transport: &http.Transport{
		DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: p.roots}, DisableKeepAlives: true,
	}}
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	request.Header = header
	response, err := client.Do(request)
	if err != nil {
		p.report(attempt, false, cause(err))
		return
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	reply := struct{ Message string }{string(body)}
	_ = json.Unmarshal(body, &reply) // the ingress proxy's errors are JSON
	p.report(attempt, response.StatusCode == http.StatusOK, fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(reply.Message)))
}
