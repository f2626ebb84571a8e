package dnsfilter

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

const (
	dnsHeaderBytes = 12
	// maxDatagramBytes is the size that passes nearly every path unfragmented.
	maxDatagramBytes, plainDatagramBytes = 1232, 512
)

// query is all that the filter keeps of a guest's DNS message. The other parts of
// the message could carry data out.
type query struct {
	header   dnsmessage.Header
	question *dnsmessage.Question // nil unless there is exactly one
	isLookup bool                 // a standard query of class IN, and not a zone transfer
	name     string               // in normal form; empty unless it is a lookup of a hostname
	udpSize  int                  // zero without EDNS
	dnssecOK bool
	size     int          // of the message
	check    func() error // takes the place of the filter's decision, for a query of the gateway's own
}

// parseQuery fails for a message that must get no response.
func parseQuery(message []byte) (q query, ok bool) {
	var parser dnsmessage.Parser
	var err error
	q.size = len(message)
	if q.header, err = parser.Start(message); err != nil || q.header.Response {
		return q, false
	}
	question, err := parser.Question()
	if err != nil || binary.BigEndian.Uint16(message[4:]) != 1 {
		return q, true
	}
	q.question = &question
	if parser.SkipAllQuestions() == nil && parser.SkipAllAnswers() == nil && parser.SkipAllAuthorities() == nil {
		if extra, err := parser.AdditionalHeader(); err == nil && extra.Type == dnsmessage.TypeOPT {
			q.udpSize, q.dnssecOK = min(max(int(extra.Class), plainDatagramBytes), maxDatagramBytes), extra.DNSSECAllowed()
		}
	}
	const typeIXFR = 251
	if q.header.OpCode == 0 && question.Class == dnsmessage.ClassINET && question.Type != dnsmessage.TypeAXFR && question.Type != typeIXFR {
		q.isLookup, q.name = true, hostname(question.Name)
	}
	return q, true
}

// hostname returns a name in normal form, or "" if that form differs from the name
// by more than letter case and the final dot.
func hostname(name dnsmessage.Name) string {
	written := name.String()
	if host := network.NormalizeHost(written); len(host)+1 == len(written) && strings.EqualFold(host+".", written) {
		return host
	}
	return ""
}

// walksTree reports whether the query has a type that resolvers ask of each parent
// on their way down to a name. Applications ask for addresses instead.
func (q query) walksTree() bool {
	const typeDS, typeDNSKEY = 43, 48
	kind := q.question.Type
	return kind == dnsmessage.TypeNS || kind == dnsmessage.TypeSOA || kind == typeDS || kind == typeDNSKEY
}

// destination describes the query as sent to the first of servers, if there is one.
func (q query) destination(servers []netip.Addr) network.Destination {
	var server netip.Addr
	if len(servers) > 0 {
		server = servers[0]
	}
	return network.Destination{Addr: netip.AddrPortFrom(server, flow.DNSPort), Host: q.name, Protocol: network.ProtocolDNS}
}

func randomID() uint16 {
	var id [2]byte
	_, _ = rand.Read(id[:])
	return binary.BigEndian.Uint16(id[:])
}

// upstream builds a new query for a server, with the name in lower case.
func (q query) upstream(id uint16) ([]byte, error) {
	question := *q.question
	copy(question.Name.Data[:], q.name)
	message := dnsmessage.Message{
		Header: dnsmessage.Header{
			ID:               id,
			RecursionDesired: q.header.RecursionDesired,
			AuthenticData:    q.header.AuthenticData,
			CheckingDisabled: q.header.CheckingDisabled,
		},
		Questions:   []dnsmessage.Question{question},
		Additionals: q.edns(),
	}
	return message.Pack()
}

// failure returns a SERVFAIL response.
func (q query) failure() []byte {
	return q.respond(dnsmessage.RCodeServerFailure, dnsmessage.Message{Additionals: q.edns()})
}

// blocked returns a response with no answers and the extended DNS error "Blocked"
// (RFC 8914). Its SOA record forbids caching (RFC 2308), so that an update takes
// effect at once. Without that record, some resolvers choose a time themselves.
func (q query) blocked(code dnsmessage.RCode) []byte {
	const optionExtendedError, errorBlocked = 15, 15
	root := dnsmessage.MustNewName(".")
	return q.respond(code, dnsmessage.Message{
		Authorities: []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: root, Class: dnsmessage.ClassINET, TTL: 0},
			Body:   &dnsmessage.SOAResource{NS: root, MBox: root, MinTTL: 0},
		}},
		Additionals: q.edns(dnsmessage.Option{
			Code: optionExtendedError, Data: append([]byte{0, errorBlocked}, "denied by the sandbox's network policy"...),
		}),
	})
}

// respond adds the header and the question to a response, and packs it.
func (q query) respond(code dnsmessage.RCode, message dnsmessage.Message) []byte {
	message.Header = dnsmessage.Header{
		ID: q.header.ID, Response: true, OpCode: q.header.OpCode, RCode: code,
		RecursionDesired: q.header.RecursionDesired, RecursionAvailable: true,
	}
	if q.question != nil {
		message.Questions = []dnsmessage.Question{*q.question}
	}
	response, err := message.Pack()
	if err != nil {
		message.Questions = nil
		response, _ = message.Pack()
	}
	return response
}

// edns returns an OPT record if the guest sent one.
func (q query) edns(options ...dnsmessage.Option) []dnsmessage.Resource {
	if q.udpSize == 0 {
		return nil
	}
	record := dnsmessage.Resource{Body: &dnsmessage.OPTResource{Options: options}}
	_ = record.Header.SetEDNS0(q.udpSize, dnsmessage.RCodeSuccess, q.dnssecOK) // never fails
	return []dnsmessage.Resource{record}
}

// adopt checks that response belongs to the upstream query sent. If so, it restores
// the guest's ID and letter case in response.
func (q query) adopt(response, sent []byte) bool {
	const responseBit, typeAndClass = 0x80, 4
	end := dnsHeaderBytes + len(q.name) + 2 + typeAndClass
	if len(response) < dnsHeaderBytes || !bytes.Equal(response[:2], sent[:2]) || response[2]&responseBit == 0 {
		return false
	}
	if questions := binary.BigEndian.Uint16(response[4:]); questions > 0 {
		if len(response) < end || !bytes.EqualFold(response[dnsHeaderBytes:end-typeAndClass], sent[dnsHeaderBytes:end-typeAndClass]) ||
			!bytes.Equal(response[end-typeAndClass:end], sent[end-typeAndClass:end]) {
			return false
		}
		for i, c := range q.question.Name.Data[:len(q.name)] {
			if c != '.' { // on the wire each dot is a length, and one more length comes first
				response[dnsHeaderBytes+1+i] = c
			}
		}
	} else if answers := binary.BigEndian.Uint16(response[6:]); answers > 0 {
		return false // only a server that cannot parse a query omits the question
	}
	binary.BigEndian.PutUint16(response, q.header.ID)
	return true
}
