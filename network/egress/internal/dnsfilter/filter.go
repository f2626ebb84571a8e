// Package dnsfilter forwards a sandbox's DNS queries only for the names that its policy
// allows, and remembers the answers.
package dnsfilter

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/relay"
)

const (
	// readBufferBytes holds a burst of queries. The system may grant less.
	readBufferBytes = 4 << 20
	// maxQueryBytes is many times the size of a real query.
	maxQueryBytes = 4096
)

// Filter is the DNS filter of one gateway.
type Filter struct {
	Dialer *dial.Dialer
}

// state is what the filter keeps for one sandbox. Sandboxes share none of it.
type state struct {
	aliases    aliasTable
	addresses  addressTable
	upstreams  upstreamPool
	rejections serialQueue
	malformed  atomic.Uint32 // datagrams that were not queries
}

func stateOf(sb *flow.Sandbox) *state { return flow.State[state](sb) }

// Listen prepares conn for redirected queries. Each call of next reads and handles one.
func (filter *Filter) Listen(conn *net.UDPConn) (next func(*flow.Server) error, err error) {
	if err := reportArrivals(conn); err != nil {
		return nil, err
	}
	_ = conn.SetReadBuffer(readBufferBytes)
	guard := &floodGuard{conn: conn}
	buffer, control := make([]byte, maxQueryBytes), make([]byte, 256)
	return func(s *flow.Server) error {
		n, controlSize, _, from, err := conn.ReadMsgUDPAddrPort(buffer, control)
		if err != nil {
			return err
		}
		source := replyControl(control[:controlSize])
		reply := func(response []byte) { _, _, _ = conn.WriteMsgUDPAddrPort(response, source, from) }
		if flooding := filter.handleDatagram(s, from.Addr(), buffer[:n], reply); flooding {
			guard.mute(from.Addr(), muteDuration)
		}
		return nil
	}, nil
}

// reportArrivals asks the kernel for the local address of each datagram. Only one of the
// two options suits an IPv4 socket. Only Linux redirects, so others may lack both.
func reportArrivals(conn *net.UDPConn) error {
	err4, err6 := ipv4.NewPacketConn(conn).SetControlMessage(ipv4.FlagDst, true), ipv6.NewPacketConn(conn).SetControlMessage(ipv6.FlagDst, true)
	if err6 == nil || runtime.GOOS != "linux" {
		return nil
	}
	return err4
}

// replyControl returns the control message that sends from the address at which a
// datagram arrived. The kernel reverses the redirect only for a reply from that address.
func replyControl(arrival []byte) []byte {
	var v4 ipv4.ControlMessage
	var v6 ipv6.ControlMessage
	if v4.Parse(arrival) == nil && v4.Dst != nil {
		return (&ipv4.ControlMessage{Src: v4.Dst}).Marshal()
	}
	_ = v6.Parse(arrival) // with no address, the kernel chooses one
	return (&ipv6.ControlMessage{Src: v6.Dst}).Marshal()
}

// handleDatagram does not block, because all sandboxes share its goroutine. It
// reports whether the sender is flooding the filter.
func (filter *Filter) handleDatagram(s *flow.Server, from netip.Addr, message []byte, reply func([]byte)) (flooding bool) {
	sb := s.Node.SandboxAt(from)
	q, ok := parseQuery(message)
	switch {
	case !ok:
		return sb != nil && stateOf(sb).malformed.Add(1)%maxQueuedRejections == 0
	case sb == nil:
		s.Spawn(func() { s.Node.TurnAway("", flow.Denied(q.destination(nil), network.ReasonNoPolicy), func() {}) })
		return false
	}
	p, dns := sb.Policy(), stateOf(sb)
	destination := q.destination(p.DNSServers())
	if decision := dns.decide(p, destination); !decision.Allowed {
		return !reject(s, sb, &flow.Denial{Destination: destination, Decision: decision}, func() { reply(dns.denial(p, q)) })
	}
	opened, reason := s.Open(sb)
	if opened == nil {
		return !reject(s, sb, flow.Denied(destination, reason), func() { reply(q.failure()) })
	}
	s.Spawn(func() {
		f := filter.asking(opened)
		defer f.Finish()
		if response := f.lookUp(q, p.DNSServers(), f.exchangeUDP); f.Ctx.Err() == nil {
			reply(response)
		}
	})
	return false
}

// reject queues the report on a query and its response. It fails if the queue is full.
func reject(s *flow.Server, sb *flow.Sandbox, d *flow.Denial, respond func()) bool {
	queued := stateOf(sb).rejections.add(s, func() {
		sb.Report(flow.Outcome{Err: d})
		respond()
	})
	if !queued {
		sb.Log.RecordDropped(1)
	}
	return queued
}

// ServeStream responds to the queries on a TCP connection whose route is r, one at a time.
func (filter *Filter) ServeStream(c *relay.Conn, r flow.Route) error {
	if _, err := c.Take(c.Ctx, r); err != nil {
		return err
	}
	f := filter.asking(c.Flow)
	early, _ := c.TakeFirstBytes()
	queries := io.MultiReader(bytes.NewReader(early), c.Guest)
	defer context.AfterFunc(c.Server.Draining, func() { _ = c.Guest.SetReadDeadline(flow.LongAgo()) })()
	for {
		_ = c.Guest.SetDeadline(time.Now().Add(c.Node.HelloTimeout))
		if c.Server.Draining.Err() != nil {
			return nil
		}
		q, ok := parseQuery(readFramed(queries, func(size int) bool { return size <= maxQueryBytes }))
		// The other servers follow, because one of them may have sent the truncated
		// UDP response that made the guest connect.
		if !ok || !f.sendResponse(c, f.lookUp(q, dial.MoveToFront(c.Policy().DNSServers(), r.Addr.Addr()), f.exchangeTCP)) {
			return nil
		}
	}
}

// sendResponse counts a large response, because a guest that does not read keeps it here.
func (f asking) sendResponse(c *relay.Conn, response []byte) bool {
	if size := len(response); size > maxDatagramBytes {
		if !f.Sandbox.Memory.TryTake(size) {
			return false
		}
		defer f.Sandbox.Memory.Give(size)
	}
	_ = c.Guest.SetWriteDeadline(time.Now().Add(c.Node.HelloTimeout))
	return relay.Send(c.Guest, framed(response)) == nil
}

// readFramed returns the next DNS message of a stream, or nil. accept is given its size.
func readFramed(stream io.Reader, accept func(size int) bool) []byte {
	var length [2]byte
	_, err := io.ReadFull(stream, length[:])
	size := int(binary.BigEndian.Uint16(length[:]))
	if err != nil || !accept(size) {
		return nil
	}
	message := make([]byte, size)
	if _, err := io.ReadFull(stream, message); err != nil {
		return nil
	}
	return message
}

func framed(message []byte) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
}
