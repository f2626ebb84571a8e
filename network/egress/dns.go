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
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
)

const lookupTimeout = 5 * time.Second

// ServeDNS filters the UDP queries that are redirected to conn, and closes conn.
// It needs [Options.FilterDNS], and returns as [Gateway.Serve] does.
//
// A query's sandbox is known by its source address. A redirected datagram does
// not say where it was going, so an allowed query goes to the policy's DNS
// servers in order, until one answers. Any other gets REFUSED.
func (g *Gateway) ServeDNS(conn *net.UDPConn) error {
	err := reportArrivals(conn)
	if !g.options.FilterDNS {
		err = errors.New("the filter is off; set Options.FilterDNS")
	}
	if err != nil {
		_ = conn.Close()
		return fmt.Errorf("egress: serve DNS: %w", err)
	}
	buffer, control := make([]byte, 4096), make([]byte, 256)
	return g.serve(conn, func() { _ = conn.SetReadDeadline(longAgo()) }, func(s *server) error {
		n, controlSize, _, from, err := conn.ReadMsgUDPAddrPort(buffer, control)
		if err != nil {
			return err
		}
		if q, ok := parseQuery(buffer[:n]); ok {
			source := replyControl(bytes.Clone(control[:controlSize]))
			s.handleDatagram(from.Addr(), q, func(answer []byte) { _, _, _ = conn.WriteMsgUDPAddrPort(answer, source, from) })
		}
		return nil
	})
}

// handleDatagram does not block.
func (s *server) handleDatagram(from netip.Addr, q query, reply func([]byte)) {
	sb := s.gateway.sandboxAt(from)
	f, reason := s.open(sb)
	if f == nil {
		var id string
		if sb != nil {
			id = sb.id
		}
		s.spawn(func() { s.gateway.reportUncounted(id, denied(q.destination(nil), reason)) })
		return
	}
	s.spawn(func() {
		defer f.finish()
		p := f.policy()
		if answer := f.answer(p, q, p.filtered, route{basis: dnsDatagram}); f.ctx.Err() == nil {
			reply(answer)
		}
	})
}

// filterStream answers the queries on a TCP connection, one at a time.
func (c *connection) filterStream(p *policy) error {
	r := route{Destination: c.destination, basis: dnsStream, proxy: p.proxy}
	if _, err := c.take(r); err != nil {
		return err
	}
	defer context.AfterFunc(c.server.draining, func() { _ = c.guest.SetReadDeadline(longAgo()) })()
	for {
		_ = c.guest.SetDeadline(time.Now().Add(c.gateway.options.HelloTimeout))
		if c.server.draining.Err() != nil {
			break
		}
		q, ok := parseQuery(readFramed(c.guest))
		if !ok {
			break
		}
		p = c.policy()
		r.proxy = p.proxy
		answer := c.answer(p, q, []netip.Addr{r.Addr.Addr()}, r)
		_ = c.guest.SetWriteDeadline(time.Now().Add(c.gateway.options.HelloTimeout))
		if send(c.guest, framed(answer)) != nil {
			break
		}
	}
	return nil
}

func (q query) destination(servers []netip.Addr) network.Destination {
	var server netip.Addr
	if len(servers) > 0 {
		server = servers[0]
	}
	return network.Destination{Addr: netip.AddrPortFrom(server, dnsPort), Host: q.name}
}

// answer decides q, and asks each server in turn by the route r.
func (f *flow) answer(p *policy, q query, servers []netip.Addr, r route) []byte {
	destination := q.destination(servers)
	entry, allowed := p.MatchName(q.name)
	if !allowed || len(servers) == 0 {
		f.report(destination, network.Decision{Reason: ReasonDNSFilter})
		return q.reject(dnsmessage.RCodeRefused)
	}
	var err error
	var answer []byte
	for _, server := range servers {
		r.Addr = netip.AddrPortFrom(server, dnsPort)
		// All the servers get their turn before a guest's resolver gives up.
		if answer, err = f.exchange(q, r, lookupTimeout/time.Duration(len(servers))); err == nil {
			destination.Addr = r.Addr
			break
		}
	}
	if d := asDenial(err); d != nil {
		f.report(destination, d.decision)
		return q.reject(dnsmessage.RCodeRefused)
	}
	f.report(destination, network.Decision{Allowed: true, Reason: network.ReasonAllowOut, Entry: entry})
	if err != nil {
		f.fail(destination, err)
		return q.reject(dnsmessage.RCodeServerFailure)
	}
	return answer
}

func (f *flow) exchange(q query, r route, timeout time.Duration) ([]byte, error) {
	if _, err := f.take(r); err != nil {
		return nil, err
	}
	sent, err := q.upstream()
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(timeout)
	ctx, cancel := context.WithDeadline(f.ctx, deadline)
	defer cancel()
	conn, err := f.dialRoute(ctx, r)
	if err != nil {
		return nil, err
	}
	defer f.release(conn)
	_ = conn.SetDeadline(deadline)
	if !f.policy().allowsName(q.name) { // an update came while dialling
		return nil, denied(r.Destination, ReasonDNSFilter)
	}

	if r.basis == dnsStream {
		if err := send(conn, framed(sent)); err != nil {
			return nil, err
		}
		if answer := readFramed(conn); q.adopt(answer, sent) {
			return answer, nil
		}
		return nil, errors.New("the DNS server did not answer the query")
	}
	if err := send(conn, sent); err != nil {
		return nil, err
	}
	for buffer := make([]byte, 4096); ; {
		n, err := conn.Read(buffer)
		if err != nil {
			return nil, err
		}
		if q.adopt(buffer[:n], sent) {
			return buffer[:n], nil
		}
	}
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
