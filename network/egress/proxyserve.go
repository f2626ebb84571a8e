package egress

import (
	"context"
	"encoding/base64"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/inspect"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// ProxyOptions say which sandbox is calling on a listener of [Gateway.ServeProxy].
// Set exactly one of SandboxID, Token and Identify.
//
// The functions are called concurrently, once for each proxy request. If they
// block, they must return when ctx ends. An error gives the caller a 407. It is
// not logged, because it may quote a credential.
type ProxyOptions struct {
	// SandboxID is the sandbox of every caller. No other sandbox may be able to
	// reach the listener.
	SandboxID string
	// Token returns a sandbox's token. A caller sends Basic credentials, with its
	// sandbox's ID as the user name and the token as the password. The ID has not
	// been checked, and cannot contain a colon. An empty token matches nothing.
	Token func(ctx context.Context, sandboxID string) (network.Secret, error)
	// Identify returns the sandbox of a caller. authorization is the request's
	// Proxy-Authorization, if it has one. Identify must not read from conn.
	Identify func(ctx context.Context, conn net.Conn, authorization network.Secret) (sandboxID string, err error)

	// Profile is the platform's, so that a 403 offers only an entry that the
	// platform accepts. Nil means [Gateway.Profile].
	Profile *network.Profile
}

// ServeProxy serves l as an HTTP forward proxy, for CONNECT and for requests to
// http:// URLs. It needs no privilege, and works on any operating system. It
// enforces a policy only if the sandbox has no other route to the network.
//
// ServeProxy closes l, and returns as [Gateway.Serve] does. It may be called for
// several listeners, such as one Unix socket for each sandbox.
func (g *Gateway) ServeProxy(l net.Listener, options ProxyOptions) error {
	if err := options.check(); err != nil {
		_ = l.Close()
		return err
	}
	p := &forwardProxy{options: options, profile: g.Profile(), timeout: g.options.HelloTimeout}
	if options.Profile != nil {
		p.profile = *options.Profile
	}
	relay.LimitUnsent(l)
	return g.serve(l, func() { _ = l.Close() }, func(s *server) error {
		return s.accept(l, options.SandboxID, true, func(ctx context.Context, guest net.Conn, identified func()) {
			p.accept(ctx, s, guest, identified)
		})
	})
}

func (o ProxyOptions) check() error {
	set := 0
	for _, isSet := range []bool{o.SandboxID != "", o.Token != nil, o.Identify != nil} {
		if isSet {
			set++
		}
	}
	if set != 1 {
		return errors.New("egress: ProxyOptions must say who is calling; set exactly one of SandboxID, Token and Identify")
	}
	return nil
}

// forwardProxy is one call of ServeProxy.
type forwardProxy struct {
	options ProxyOptions
	profile network.Profile
	timeout time.Duration
}

// accept reads the first request of a connection, which decides its sandbox.
func (p *forwardProxy) accept(ctx context.Context, s *server, guest net.Conn, identified func()) {
	admitted := false // the flow then closes guest
	defer func() {
		if !admitted {
			_ = guest.Close()
		}
	}()
	_ = guest.SetReadDeadline(time.Now().Add(s.Node.HelloTimeout))
	stop := context.AfterFunc(ctx, func() { _ = guest.SetReadDeadline(flow.LongAgo()) })
	reserved := 0
	free := sync.OnceFunc(func() { s.Node.Strangers.Give(reserved) })
	defer free()
	first := head.Buffer{Source: guest, Reserve: func(bytes int) bool {
		if !s.gateway.unidentified.takeMemory(ctx, s.Node.Strangers, bytes) {
			return false
		}
		reserved += bytes
		return true
	}}
	text, end, err := first.RequestHead()
	if !stop() || len(first.Data) == 0 {
		flow.Reset(guest)
		return
	}
	_ = guest.SetReadDeadline(time.Time{})

	request := p.screen(ctx, guest, text, err)
	if request.rejected != nil {
		request.rejected.send(guest)
		return
	}
	s.admit(request.sandboxID, guest, request.Destination, func(c connection) {
		admitted = true
		identified()
		free()
		c.FromGuest, c.offers, first.Data = first.Data[end:], &p.profile, nil
		(&proxied{connection: c, proxy: p}).serve(&request)
	}, func(d *flow.Denial) {
		inspect.SendDenial(guest, d, nil)
		_ = guest.Close()
		identified()
	})
}

// authenticate takes a request's Proxy-Authorization. It returns "" for an unknown caller.
func (p *forwardProxy) authenticate(ctx context.Context, guest net.Conn, values []string) (sandboxID string) {
	if p.options.SandboxID != "" {
		return p.options.SandboxID
	}
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	var authorization string
	if len(values) == 1 {
		authorization = values[0]
	}
	if p.options.Identify != nil {
		id, err := p.options.Identify(ctx, guest, network.NewSecret(authorization))
		if err != nil {
			return ""
		}
		return id
	}
	id, password := basicCredentials(authorization)
	if id == "" || password == "" {
		return ""
	}
	if token, err := p.options.Token(ctx, id); err != nil || !token.Equal(network.NewSecret(password)) {
		return ""
	}
	return id
}

func basicCredentials(authorization string) (user, password string) {
	scheme, encoded, _ := strings.Cut(authorization, " ")
	decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	if err != nil || !strings.EqualFold(scheme, "Basic") {
		return "", ""
	}
	user, password, _ = strings.Cut(string(decoded), ":")
	return user, password
}
