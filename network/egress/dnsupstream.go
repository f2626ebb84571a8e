package egress

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
)

const (
	lookupTimeout = 5 * time.Second
	// nextServerDelay is how long a server may be silent before the next one is
	// asked too.
	nextServerDelay = 250 * time.Millisecond
	// nameErrorDelay is how long an NXDOMAIN waits for an earlier server, which may
	// know private names that the later one does not.
	nameErrorDelay = time.Second
)

// exchangeFunc sends q to one server, and returns the response for the guest.
type exchangeFunc func(ctx context.Context, q query, to network.Destination) ([]byte, error)

// upstreamResponse is the result of asking one server.
type upstreamResponse struct {
	server  netip.AddrPort
	message []byte
	err     error
}

func (r upstreamResponse) has(code dnsmessage.RCode) bool {
	return r.err == nil && dnsmessage.RCode(r.message[3]&0x0f) == code
}

// askServers asks the servers in order, and returns the first conclusive response.
// It does not wait for a silent server before it asks the next.
func (f *flow) askServers(q query, servers []netip.Addr, exchange exchangeFunc) upstreamResponse {
	ctx, cancel := context.WithTimeout(f.ctx, lookupTimeout)
	defer cancel()
	responses := make(chan upstreamResponse, len(servers))
	var best upstreamResponse
	var askNext, stopWaiting <-chan time.Time
	for unasked, pending := servers, 0; ; {
		if askNext = nil; len(unasked) > 0 && stopWaiting == nil {
			to := q.destination(unasked)
			unasked, pending, askNext = unasked[1:], pending+1, time.After(nextServerDelay)
			f.server.spawn(func() {
				r := upstreamResponse{server: to.Addr, err: errPanicked}
				defer func() { responses <- r }()
				r.message, r.err = exchange(ctx, q, to)
			})
		}
		if pending == 0 {
			return best
		}
		select {
		case <-askNext:
		case <-stopWaiting:
			return best
		case r := <-responses:
			pending--
			switch {
			case r.has(dnsmessage.RCodeSuccess), r.has(dnsmessage.RCodeNameError) && r.server.Addr() == servers[0]:
				return r
			case stopWaiting != nil:
			case r.has(dnsmessage.RCodeNameError):
				best, stopWaiting = r, time.After(nameErrorDelay)
			case best.message == nil:
				best = r
			}
		}
	}
}

// checkQuery is the last step before a query is sent, since an update may have come
// during the dial.
func (f *flow) checkQuery(to network.Destination) error {
	if decision := f.sandbox.dns.decide(f.policy(), to); !decision.Allowed {
		return &denial{to, decision}
	}
	return nil
}

// exchangeTCP uses a new connection, which goes through the tenant's proxy.
func (f *flow) exchangeTCP(ctx context.Context, q query, to network.Destination) ([]byte, error) {
	sent, err := q.upstream(randomID())
	if err != nil {
		return nil, err
	}
	r := route{Destination: network.Destination{Addr: to.Addr}, basis: dnsStream}
	p := f.policy()
	r.proxy = p.proxyFor(p.Route(r.Destination))
	conn, err := f.dialRoute(ctx, r)
	if err != nil {
		return nil, err
	}
	defer f.release(conn)
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(longAgo()) })()
	if err := f.checkQuery(to); err != nil {
		return nil, err
	}
	if err := send(conn, framed(sent)); err != nil {
		return nil, err
	}
	if response := readFramed(conn); q.adopt(response, sent) {
		return response, nil
	}
	return nil, errors.New("the DNS server did not respond to the query")
}

// exchangeUDP uses the sandbox's shared socket for the server.
func (f *flow) exchangeUDP(ctx context.Context, q query, to network.Destination) ([]byte, error) {
	pending, err := f.sandbox.dns.upstreams.reserve(ctx, f, q, to.Addr)
	if err != nil {
		return nil, err
	}
	defer pending.release()
	if err := f.checkQuery(to); err != nil {
		return nil, err
	}
	return pending.exchange(ctx)
}
