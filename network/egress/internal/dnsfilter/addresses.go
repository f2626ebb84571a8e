package dnsfilter

import (
	"container/list"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// These bound the pairs of a name and an address that one sandbox's table holds.
// Names with an entry for another port have their own room, so that lookups of web
// servers cannot evict them.
const (
	maxPortNamePairs, maxOtherPairs = 2048, 512
	maxAddressesPerResponse         = 64
)

// addressTable remembers which names gave a sandbox which addresses. SSH and
// PostgreSQL clients send no hostname, so the address is the only clue to it.
//
// Nothing expires, because clients keep an address for longer than its TTL. That
// is safe: the gateway dials the name, and never the remembered address.
type addressTable struct {
	mu        sync.Mutex
	byAddress map[netip.Addr][]*pair // the latest lookup last
	portNames list.List              // of *pair, the least recently used first
	others    list.List
}

type pair struct {
	name    string
	addr    netip.Addr
	queue   *list.List
	element *list.Element
}

// learn records the addresses that a lookup of name returned.
func (t *addressTable) learn(name string, addrs []netip.Addr, hasOtherPort bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byAddress == nil {
		t.byAddress = map[netip.Addr][]*pair{}
	}
	queue, limit := &t.others, maxOtherPairs
	if hasOtherPort {
		queue, limit = &t.portNames, maxPortNamePairs
	}
	for _, addr := range addrs {
		if i := slices.IndexFunc(t.byAddress[addr], func(p *pair) bool { return p.name == name }); i >= 0 {
			t.forget(t.byAddress[addr][i])
		}
		if queue.Len() == limit {
			t.forget(queue.Front().Value.(*pair))
		}
		p := &pair{name: name, addr: addr, queue: queue}
		p.element = queue.PushBack(p)
		t.byAddress[addr] = append(t.byAddress[addr], p)
	}
}

func (t *addressTable) forget(p *pair) {
	p.queue.Remove(p.element)
	if rest := slices.DeleteFunc(t.byAddress[p.addr], func(other *pair) bool { return other == p }); len(rest) > 0 {
		t.byAddress[p.addr] = rest
	} else {
		delete(t.byAddress, p.addr)
	}
}

// names returns the names that gave addr, the latest lookup first. It counts as a
// use of each, so an address that the guest keeps connecting to is evicted last.
func (t *addressTable) names(addr netip.Addr) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var names []string
	for _, p := range t.byAddress[addr] {
		p.queue.MoveToBack(p.element)
		names = append(names, p.name)
	}
	slices.Reverse(names)
	return names
}

// addressesOf returns the A and AAAA records that a response has for name.
func addressesOf(response []byte, name string) (addrs []netip.Addr) {
	var parser dnsmessage.Parser
	if _, err := parser.Start(response); err != nil || parser.SkipAllQuestions() != nil {
		return nil
	}
	for len(addrs) < maxAddressesPerResponse {
		header, err := parser.AnswerHeader()
		if err != nil {
			break
		}
		isAddress := header.Type == dnsmessage.TypeA && header.Length == 4 || header.Type == dnsmessage.TypeAAAA && header.Length == 16
		record, err := parser.UnknownResource()
		if err != nil {
			break
		}
		if isAddress && header.Class == dnsmessage.ClassINET && hostname(header.Name) == name {
			addr, _ := netip.AddrFromSlice(record.Data)
			addrs = append(addrs, flow.Plain(addr))
		}
	}
	return addrs
}
