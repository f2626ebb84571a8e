package egress

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
)

// dnsReadBufferBytes holds a burst of queries. The system may grant less.
const dnsReadBufferBytes = 4 << 20

// dnsState is what the DNS filter keeps for one sandbox. Sandboxes share none of it.
type dnsState struct {
	aliases    aliasTable
	parents    parentNames
	upstreams  upstreamPool
	rejections serialQueue
	malformed  atomic.Uint32 // datagrams that were not queries
}

// ServeDNS filters the UDP queries that are redirected to conn, and closes conn.
// It needs [Options.FilterDNS], and returns as [Gateway.Serve] does.
//
// The source address of a query identifies its sandbox. A redirected datagram
// does not say where it was going, so an allowed query goes to the policy's DNS
// servers in order, until one responds. A denied name gets NXDOMAIN.
func (g *Gateway) ServeDNS(conn *net.UDPConn) error {
	err := reportArrivals(conn)
	if !g.options.FilterDNS {
		err = errors.New("the filter is off; set Options.FilterDNS")
	}
	if err != nil {
		_ = conn.Close()
		return fmt.Errorf("egress: serve DNS: %w", err)
	}
	_ = conn.SetReadBuffer(dnsReadBufferBytes)
	guard := &floodGuard{conn: conn}
	buffer, control := make([]byte, 4096), make([]byte, 256)
	return g.serve(conn, func() { _ = conn.SetReadDeadline(longAgo()) }, func(s *server) error {
		n, controlSize, _, from, err := conn.ReadMsgUDPAddrPort(buffer, control)
		if err != nil {
			return err
		}
		source := replyControl(bytes.Clone(control[:controlSize]))
		reply := func(response []byte) { _, _, _ = conn.WriteMsgUDPAddrPort(response, source, from) }
		if flooding := s.handleDatagram(from.Addr(), buffer[:n], reply); flooding {
			guard.mute(from.Addr(), muteDuration)
		}
		return nil
	})
}

// handleDatagram does not block, because all sandboxes share its goroutine. It
// reports whether the sender is flooding the filter.
func (s *server) handleDatagram(from netip.Addr, message []byte, reply func([]byte)) (flooding bool) {
	g := s.gateway
	sb := g.sandboxAt(from)
	q, ok := parseQuery(message)
	switch {
	case !ok:
		return sb != nil && sb.dns.malformed.Add(1)%maxQueuedRejections == 0
	case sb == nil:
		s.spawn(func() { g.reportUncounted("", denied(q.destination(nil), network.ReasonNoPolicy)) })
		return false
	}
	p := sb.policy.Load()
	destination := q.destination(p.filtered)
	if decision := sb.dns.decide(p, destination); !decision.Allowed {
		return !sb.dns.rejections.add(s, func() {
			g.report(sb.id, destination, decision)
			reply(sb.dns.denial(p, q))
		})
	}
	f, reason := s.open(sb)
	if f == nil {
		return !sb.dns.rejections.add(s, func() {
			g.report(sb.id, destination, network.Decision{Reason: reason})
			reply(q.failure())
		})
	}
	s.spawn(func() {
		defer f.finish()
		if response := f.lookUp(q, p.filtered, f.exchangeUDP); f.ctx.Err() == nil {
			reply(response)
		}
	})
	return false
}

// filterStream responds to the queries on a TCP connection, one at a time.
func (c *connection) filterStream(p *policy) error {
	if _, err := c.take(route{Destination: c.destination, basis: dnsStream, proxy: p.proxyFor(p.Route(c.destination))}); err != nil {
		return err
	}
	defer context.AfterFunc(c.server.draining, func() { _ = c.guest.SetReadDeadline(longAgo()) })()
	for {
		_ = c.guest.SetDeadline(time.Now().Add(c.gateway.options.HelloTimeout))
		if c.server.draining.Err() != nil {
			return nil
		}
		q, ok := parseQuery(readFramed(c.guest))
		if !ok {
			return nil
		}
		// The other servers follow, because one of them may have sent the truncated
		// UDP response that made the guest connect.
		servers := moveToFront(c.policy().filtered, c.destination.Addr.Addr())
		if servers == nil {
			return nil
		}
		response := c.lookUp(q, servers, c.exchangeTCP)
		_ = c.guest.SetWriteDeadline(time.Now().Add(c.gateway.options.HelloTimeout))
		if send(c.guest, framed(response)) != nil {
			return nil
		}
	}
}

// moveToFront returns a reordered copy of servers, or nil if first is not among them.
func moveToFront(servers []netip.Addr, first netip.Addr) []netip.Addr {
	i := slices.Index(servers, first)
	if i < 0 {
		return nil
	}
	return slices.Concat(servers[i:i+1], servers[:i], servers[i+1:])
}

// lookUp decides q, reports the decision, and returns the response for the guest.
func (f *flow) lookUp(q query, servers []netip.Addr, exchange exchangeFunc) []byte {
	dns, destination := &f.sandbox.dns, q.destination(servers)
	var response upstreamResponse
	decision := dns.decide(f.policy(), destination)
	if decision.Allowed {
		response = f.askServers(q, servers, exchange)
		destination.Addr = response.server
		// An update may have come during the exchange.
		decision = dns.decide(f.policy(), destination)
	}
	if d := asDenial(response.err); d != nil && decision.Allowed {
		f.report(destination, d.decision) // the server is out of reach, but the name may exist
		return q.failure()
	}
	f.report(destination, decision)
	switch {
	case !decision.Allowed:
		return dns.denial(f.policy(), q)
	case response.err != nil:
		f.fail(destination, response.err)
		return q.failure()
	}
	dns.aliases.learn(q.name, cnameChain(response.message, q.name), allowsLookup(f.policy(), destination), time.Now())
	return response.message
}

// decide gives the policy's decision on a query. The target of a CNAME record
// gets the decision on the allowed name that led to it.
func (s *dnsState) decide(p *policy, d network.Destination) network.Decision {
	decision := decideQuery(p, d)
	if !decision.Allowed {
		if origin, ok := s.aliases.origin(d.Host, allowsLookup(p, d), time.Now()); ok {
			d.Host = origin
			return decideQuery(p, d)
		}
	}
	return decision
}

// decideQuery denies a query for a server that is not behind the filter, because
// the filter forwards to no other.
func decideQuery(p *policy, d network.Destination) network.Decision {
	if r := p.Route(d); r.FilterDNS {
		return r.Decision
	}
	return network.Decision{Reason: ReasonDNSFilter}
}

// allowsLookup returns a test of whether p allows a query for a name at d's server.
func allowsLookup(p *policy, d network.Destination) func(name string) bool {
	return func(name string) bool {
		d.Host = name
		return decideQuery(p, d).Allowed
	}
}

// denial returns the response to a query that p denies.
func (s *dnsState) denial(p *policy, q query) []byte {
	switch {
	case !q.isLookup:
		return q.blocked(dnsmessage.RCodeRefused)
	case q.walksTree() && s.parents.has(p.Policy, q.question.Name):
		// NXDOMAIN would tell the resolver that no name below this one exists.
		return q.blocked(dnsmessage.RCodeSuccess)
	}
	// Not REFUSED, which musl ignores until its timeout.
	return q.blocked(dnsmessage.RCodeNameError)
}

// readFramed returns the next DNS message of a stream, or nil.
func readFramed(stream io.Reader) []byte {
	var length [2]byte
	if _, err := io.ReadFull(stream, length[:]); err != nil {
		return nil
	}
	message := make([]byte, binary.BigEndian.Uint16(length[:]))
	if _, err := io.ReadFull(stream, message); err != nil {
		return nil
	}
	return message
}

func framed(message []byte) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
}
