package dnsfilter

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

const (
	lookupTimeout = 5 * time.Second
	// nextServerDelay is how long a server may be silent before the next one is
	// asked too.
	nextServerDelay = 250 * time.Millisecond
	// nameErrorDelay is how long an NXDOMAIN waits for an earlier server, which may
	// know private names that the later one does not.
	nameErrorDelay = time.Second
	// exchangeBytes is the memory of asking one more server at the same time.
	exchangeBytes = 16 << 10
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
	return r.err == nil && len(r.message) >= dnsHeaderBytes && dnsmessage.RCode(r.message[3]&0x0f) == code
}

// askServers asks the servers in order, and returns the first conclusive response.
// It does not wait for a silent server before it asks the next.
func (f asking) askServers(ctx context.Context, q query, servers []netip.Addr, exchange exchangeFunc) upstreamResponse {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	responses := make(chan upstreamResponse, len(servers))
	var best upstreamResponse
	var askNext, stopWaiting <-chan time.Time
	for unasked, pending := servers, 0; ; {
		if askNext = nil; len(unasked) > 0 && stopWaiting == nil && (pending == 0 || f.reserve(ctx, exchangeBytes)) {
			to := q.destination(unasked)
			unasked, pending, askNext = unasked[1:], pending+1, time.After(nextServerDelay)
			f.Server.Spawn(func() {
				r := upstreamResponse{server: to.Addr, err: flow.ErrPanicked}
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
func (f asking) checkQuery(q query, to network.Destination) error {
	if q.check != nil {
		return q.check()
	}
	if decision := f.state.decide(f.Policy(), to); !decision.Allowed {
		return &flow.Denial{Destination: to, Decision: decision}
	}
	return nil
}

// exchangeTCP uses a new connection, which goes through the tenant's proxy.
func (f asking) exchangeTCP(ctx context.Context, q query, to network.Destination) ([]byte, error) {
	sent, err := q.upstream(randomID())
	if err != nil {
		return nil, err
	}
	// One query may ask several servers at once.
	if !f.Sandbox.Setup.Take() {
		return nil, flow.Denied(to, flow.ReasonLimit)
	}
	defer f.Sandbox.Setup.Give()
	conn, err := f.Dialer.DialRoute(ctx, f.Flow, f.Policy().Plan(network.Destination{Addr: to.Addr}))
	if err != nil {
		return nil, err
	}
	defer f.Release(conn)
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(flow.LongAgo()) })()
	if err := f.checkQuery(q, to); err != nil {
		return nil, err
	}
	if err := relay.Send(conn, framed(sent)); err != nil {
		return nil, err
	}
	if response := readFramed(conn, func(size int) bool { return f.reserve(ctx, 2*size) }); q.adopt(response, sent) {
		return response, nil
	}
	return nil, errors.New("the DNS server did not respond to the query")
}

// exchangeUDP uses the sandbox's shared socket for the server.
func (f asking) exchangeUDP(ctx context.Context, q query, to network.Destination) ([]byte, error) {
	pending, err := f.state.upstreams.reserve(ctx, f, q, to.Addr)
	if err != nil {
		return nil, err
	}
	defer pending.release()
	if err := f.checkQuery(q, to); err != nil {
		return nil, err
	}
	return pending.exchange(ctx)
}

// reserve takes some of the sandbox's memory until ctx ends.
func (f asking) reserve(ctx context.Context, bytes int) bool {
	memory := f.Sandbox.Memory
	if !memory.TryTake(bytes) {
		return false
	}
	context.AfterFunc(ctx, func() { memory.Give(bytes) })
	return true
}

// failure says why a lookup gave the guest no result, or returns nil.
func (r upstreamResponse) failure() error {
	reason := connlog.ReasonUnreachable
	switch {
	case r.message == nil || r.err != nil || r.has(dnsmessage.RCodeSuccess):
		return r.err
	case r.has(dnsmessage.RCodeNameError):
		reason = connlog.ReasonNoSuchName
	case r.has(dnsmessage.RCodeRefused):
		reason = connlog.ReasonRefused
	}
	return flow.Failure{Reason: reason, Err: fmt.Errorf("the DNS server responded with %v", dnsmessage.RCode(r.message[3]&0x0f))}
}
