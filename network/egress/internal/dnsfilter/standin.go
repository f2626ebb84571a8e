package dnsfilter

import (
	"hash/crc32"
	"net/netip"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// StandInRange has the addresses that stand for a name whose real address the guest must
// not get, or that only a proxy knows. RFC 2544 reserves it, so no server has one.
func StandInRange() netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 0}), 15)
}

// standInFor gives a name the same address on every node, and after a restart.
func standInFor(name string) netip.Addr {
	sum := crc32.ChecksumIEEE([]byte(name))
	// Some programs refuse an address that ends in 0 or 255.
	return netip.AddrFrom4([4]byte{198, 18 + byte(sum>>24&1), byte(sum >> 16), 1 + byte(sum&0xffff%254)})
}

func (f asking) hasStandIn(name string) bool {
	return f.Node.Services[name] != nil || f.Dialer.HTTPProxy.Resolves(name, flow.HTTPSPort)
}

// standIn returns a response in which the query's name has only its stand-in address.
func (q query) standIn() []byte {
	const ttl = 60
	message := dnsmessage.Message{Additionals: q.edns()}
	if q.question.Type == dnsmessage.TypeA {
		message.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: q.question.Name, Class: dnsmessage.ClassINET, TTL: ttl},
			Body:   &dnsmessage.AResource{A: standInFor(q.name).As4()},
		}}
	}
	return q.respond(dnsmessage.RCodeSuccess, message)
}

// StoodFor returns the name that the sandbox was given addr as a stand-in for, or "".
func StoodFor(sb *flow.Sandbox, addr netip.Addr) string {
	if StandInRange().Contains(addr) {
		for _, name := range NamesOf(sb, addr) {
			if standInFor(name) == addr {
				return name
			}
		}
	}
	return ""
}
