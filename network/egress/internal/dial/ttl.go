package dial

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// lookUpWithTTL gets a TTL by reading the responses that Go's own resolver reads. So
// /etc/hosts, resolv.conf, retries and the checks against forgery stay the standard
// library's. r may be nil.
func lookUpWithTTL(ctx context.Context, r *net.Resolver, name string) ([]netip.Addr, time.Duration, error) {
	dial := new(net.Dialer).DialContext
	observed := &net.Resolver{PreferGo: true}
	if r != nil {
		observed.StrictErrors = r.StrictErrors
		if r.Dial != nil {
			dial = r.Dial
		}
	}
	var seen TTLObserver
	observed.Dial = func(dialCtx context.Context, protocol, address string) (net.Conn, error) {
		conn, err := dial(dialCtx, protocol, address)
		if err != nil {
			return nil, err
		}
		// The resolver would keep the socket of a canceled lookup until its timeout.
		context.AfterFunc(dialCtx, func() { _ = conn.Close() })
		if packets, ok := conn.(packetConn); ok {
			return observedPackets{packets, &seen}, nil
		}
		return &observedStream{Conn: conn, seen: &seen}, nil
	}
	addrs, err := observed.LookupNetIP(ctx, "ip", questionFor(observed, name))
	return addrs, seen.TTL(), err
}

// packetConn is how a net.Resolver tells that messages have no length prefix.
type packetConn interface {
	net.Conn
	net.PacketConn
}

type observedPackets struct {
	packetConn
	seen *TTLObserver
}

func (c observedPackets) Read(p []byte) (int, error) {
	n, err := c.packetConn.Read(p)
	c.seen.Observe(p[:n])
	return n, err
}

// observedStream carries one response, which begins with its length.
type observedStream struct {
	net.Conn
	seen *TTLObserver
	read []byte
}

func (c *observedStream) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read = append(c.read, p[:n]...)
	if len(c.read) > 2 && len(c.read)-2 >= int(binary.BigEndian.Uint16(c.read)) {
		c.seen.Observe(c.read[2:])
	}
	return n, err
}

// partialTTL bounds the TTL of a result for which the A or the AAAA query failed.
const partialTTL = 5 * time.Second

// TTLObserver keeps the shortest TTL in the responses to one lookup. It also sees the
// responses that the resolver rejects, but those cannot raise a minimum.
type TTLObserver struct {
	mu            sync.Mutex
	shortest      time.Duration
	hasTTL        bool
	gotA, gotAAAA bool
}

// Observe reads one response.
func (o *TTLObserver) Observe(message []byte) {
	var p dnsmessage.Parser
	header, err := p.Start(message)
	if err != nil || header.RCode != dnsmessage.RCodeSuccess {
		return
	}
	question, err := p.Question()
	if err != nil || p.SkipAllQuestions() != nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if !header.Truncated {
		o.gotA = o.gotA || question.Type == dnsmessage.TypeA
		o.gotAAAA = o.gotAAAA || question.Type == dnsmessage.TypeAAAA
	}
	for record, err := p.AnswerHeader(); err == nil; record, err = p.AnswerHeader() {
		if o.lower(record.TTL); p.SkipAnswer() != nil {
			return
		}
	}
	// A SOA record says how long a name has no address of this family (RFC 2308).
	if record, err := p.AuthorityHeader(); err == nil && record.Type == dnsmessage.TypeSOA {
		if soa, err := p.SOAResource(); err == nil {
			o.lower(min(record.TTL, soa.MinTTL))
		}
	}
}

func (o *TTLObserver) lower(seconds uint32) {
	ttl := time.Duration(seconds) * time.Second
	if seconds >= 1<<31 {
		ttl = 0 // RFC 2181, section 8
	}
	if !o.hasTTL || ttl < o.shortest {
		o.shortest, o.hasTTL = ttl, true
	}
}

// TTL is zero if no server was asked, as for a name in /etc/hosts.
func (o *TTLObserver) TTL() time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.gotA || !o.gotAAAA {
		return min(o.shortest, partialTTL)
	}
	return o.shortest
}
