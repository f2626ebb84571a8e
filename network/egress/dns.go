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

	"github.com/e2bnet/e2bnet/network"
)

// dnsReadBufferBytes holds a burst of queries. The system may grant less.
const dnsReadBufferBytes = 4 << 20

// dnsState is what the DNS filter keeps for one sandbox. Sandboxes share none of it.
type dnsState struct {
	aliases    aliasTable
	addresses  addressTable
	parents    parentNames
	upstreams  upstreamPool
	rejections serialQueue
	malformed  atomic.Uint32 // datagrams that were not queries
}

// ServeDNS filters the UDP queries that are redirected to conn, and closes conn.
// It returns as [Gateway.Serve] does.
//
// The source address of a query identifies its sandbox. A redirected datagram
// does not say where it was going, so an allowed query goes to the policy's DNS
// servers in order, until one responds. A denied name gets NXDOMAIN.
func (g *Gateway) ServeDNS(conn *net.UDPConn) error {
	err := reportArrivals(conn)
	if g.options.UnfilteredDNS {
		err = errors.New("the filter is off; remove Options.UnfilteredDNS")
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
		return !s.reject(sb, denial{destination, decision}, func() { reply(sb.dns.denial(p, q)) })
	}
	f, reason := s.open(sb)
	if f == nil {
		return !s.reject(sb, *denied(destination, reason), func() { reply(q.failure()) })
	}
	s.spawn(func() {
		defer f.finish()
		if response := f.lookUp(q, p.filtered, f.exchangeUDP); f.ctx.Err() == nil {
			reply(response)
		}
	})
	return false
}

// reject queues the report on a query and its response. It fails if the queue is full.
func (s *server) reject(sb *sandbox, d denial, respond func()) bool {
	queued := sb.dns.rejections.add(s, func() {
		s.gateway.report(sb, d.destination, d.decision)
		respond()
	})
	if !queued {
		sb.log.RecordDropped(1)
	}
	return queued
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
