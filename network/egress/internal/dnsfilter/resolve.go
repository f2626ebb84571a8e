package dnsfilter

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network/egress/internal/dial"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// Resolve asks a tenant's DNS servers for the addresses of a name that the gateway is about
// to dial, as the guest would have. It also returns how long they may be kept.
func (filter *Filter) Resolve(ctx context.Context, held *flow.Flow, question dial.Question) ([]netip.Addr, time.Duration, error) {
	f, name, servers := filter.asking(held), question.Name, question.Servers
	asked, err := dnsmessage.NewName(name + ".")
	if err != nil {
		return nil, 0, err
	}
	var responses [2]upstreamResponse
	ask := func(into *upstreamResponse, kind dnsmessage.Type) {
		q := query{
			header: dnsmessage.Header{RecursionDesired: true}, question: &dnsmessage.Question{Name: asked, Type: kind, Class: dnsmessage.ClassINET},
			name: name, udpSize: maxDatagramBytes, check: question.Check,
		}
		const truncatedBit = 0x02
		if *into = f.askServers(ctx, q, servers, f.exchangeUDP); into.err == nil && into.message[2]&truncatedBit != 0 {
			*into = f.askServers(ctx, q, servers, f.exchangeTCP)
		}
	}
	responses[1].err = flow.ErrPanicked
	v6 := f.Server.Start(func() { ask(&responses[1], dnsmessage.TypeAAAA) })
	ask(&responses[0], dnsmessage.TypeA)
	<-v6

	var addrs []netip.Addr
	var ttl dial.TTLObserver
	for _, r := range responses {
		if r.has(dnsmessage.RCodeSuccess) {
			addrs = append(addrs, addressesOf(r.message, endOf(name, cnameChain(r.message, name)))...)
			ttl.Observe(r.message)
		}
	}
	if len(addrs) == 0 {
		err = cmp.Or(responses[0].failure(), responses[1].failure())
	}
	return addrs, ttl.TTL(), err
}
