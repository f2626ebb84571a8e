// Package inspect serves the connections whose HTTP requests the gateway judges one by
// one. It terminates TLS where a rule or an entry needs that, sets a rule's headers, and
// masks their secrets in the response.
package inspect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

// Inspector has what the inspected connections of one gateway share.
type Inspector struct {
	Dialer *dial.Dialer
	// UpstreamRoots and ResolvePlaceholder are the gateway's options.
	UpstreamRoots      *x509.CertPool
	ResolvePlaceholder func(ctx context.Context, sandboxID string, p network.Placeholder) (network.Secret, error)

	authority atomic.Pointer[authority] // nil without a CA
	hook      http.RoundTripper         // nil without one
}

// SetCA sets the CA for new connections. Its errors complete a sentence about the CA.
func (in *Inspector) SetCA(ca *tls.Certificate, logger *slog.Logger) error {
	next, err := newAuthority(ca)
	if err != nil {
		return err
	}
	next.warn(logger)
	next.checkExpiry(logger)
	in.authority.Store(next)
	return nil
}

// CheckCA logs a CA that expires soon, and returns a [flow.Failure] once it has.
func (in *Inspector) CheckCA(logger *slog.Logger) error {
	if a := in.authority.Load(); a != nil && !a.checkExpiry(logger) {
		return flow.Failure{Reason: connlog.ReasonCertificate, Err: errors.New("the gateway's CA has expired")}
	}
	return nil
}

// connection is a guest's connection that is inspected.
type connection struct {
	*relay.Conn
	inspector *Inspector
	// offers is the Profile from which a refusal offers an entry, or nil. See withEntry.
	offers *network.Profile
	target flow.Route

	mu       sync.Mutex
	inFlight map[*grant]bool // true until the response has ended
	used     bool            // a request has begun since the last check for idleness
}

func (in *Inspector) newConnection(conn *relay.Conn, target flow.Route, offers *network.Profile) *connection {
	c := &connection{Conn: conn, inspector: in, offers: offers, target: target, inFlight: map[*grant]bool{}}
	c.OnUpdate(c.reviewGrants)
	return c
}

// Serve passes the requests of a connection over l, until it ends. offers is the Profile
// from which a refusal offers an entry, or nil.
func (in *Inspector) Serve(conn *relay.Conn, l dial.Link, offers *network.Profile) {
	if c := in.newConnection(conn, l.Route, offers); l.Route.TerminatesTLS {
		c.intercept(l.Conn, (*interception).terminateTLS)
	} else {
		c.newPlainHTTP(l).serve()
	}
}

// SendDenial is SendLastResponse for a denial. offers is as for [Inspector.Serve].
func SendDenial(guest net.Conn, d *flow.Denial, offers *network.Profile) {
	refused := withEntry(refusalOf(d), offers)
	SendLastResponse(guest, refused.status, "", refused.message)
}

// SendLastResponse sends the guest a last HTTP response, and waits briefly for it to
// close. It takes extra header lines, each with its CRLF.
func SendLastResponse(guest net.Conn, status int, headers, message string) {
	writeLastResponse(guest, status, headers, message)
	relay.CloseWrite(guest)
	awaitClose(guest)
}

func writeLastResponse(guest net.Conn, status int, headers, message string) {
	_ = guest.SetWriteDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(guest, errorResponse(status, headers+"Connection: close\r\n", message))
}

func errorResponse(status int, headers, message string) string {
	return fmt.Sprintf("HTTP/1.1 %d %s\r\n%sContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\n\r\n%s\n",
		status, http.StatusText(status), headers, len(message)+1, message)
}

// awaitClose waits briefly for the guest to close. Closing with a request body unread would
// reset the connection and lose the response.
func awaitClose(guest net.Conn) {
	_ = guest.SetReadDeadline(time.Now().Add(time.Second))
	_, _ = io.Copy(io.Discard, guest)
}

// withEntry adds the entry that would lift a denial, if there is one. refused may be nil.
func withEntry(refused *refusal, offers *network.Profile) *refusal {
	if refused == nil || offers == nil {
		return refused
	}
	if entry, ok := offers.EntryAfter(refused.Destination, refused.Decision); ok {
		refused.message += fmt.Sprintf("; to allow it, add %+q to allowOut", entry)
	}
	return refused
}
