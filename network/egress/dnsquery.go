package egress

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
)

const (
	dnsHeaderBytes = 12
	// maxDatagramBytes is the size that passes nearly every path unfragmented.
	maxDatagramBytes, plainDatagramBytes = 1232, 512
)

// query is all that the filter keeps of a guest's DNS message. The rest could
// carry data out.
type query struct {
	header   dnsmessage.Header
	question *dnsmessage.Question // nil unless there is exactly one
	name     string               // in normal form; empty if the query is not a plain one
	udpSize  int                  // zero without EDNS
	dnssecOK bool
}

// parseQuery fails for a message that deserves no answer.
func parseQuery(message []byte) (q query, ok bool) {
	var parser dnsmessage.Parser
	var err error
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
	if q.header.OpCode != 0 || question.Class != dnsmessage.ClassINET || question.Type == dnsmessage.TypeAXFR || question.Type == typeIXFR {
		return q, true
	}
	written := question.Name.String()
	if name := network.NormalizeHost(written); len(name)+1 == len(written) && strings.EqualFold(name+".", written) {
		q.name = name
	}
	return q, true
}

// upstream builds the query afresh, with a new ID and the name in lower case.
func (q query) upstream() ([]byte, error) {
	var id [2]byte
	_, _ = rand.Read(id[:])
	question := *q.question
	copy(question.Name.Data[:], q.name)
	return q.pack(dnsmessage.Header{
		ID:               binary.BigEndian.Uint16(id[:]),
		RecursionDesired: q.header.RecursionDesired,
		AuthenticData:    q.header.AuthenticData,
		CheckingDisabled: q.header.CheckingDisabled,
	}, &question)
}

// reject returns an answer with no records.
func (q query) reject(code dnsmessage.RCode) []byte {
	header := dnsmessage.Header{
		ID: q.header.ID, Response: true, OpCode: q.header.OpCode, RCode: code,
		RecursionDesired: q.header.RecursionDesired, RecursionAvailable: true,
	}
	answer, err := q.pack(header, q.question)
	if err != nil {
		answer, _ = q.pack(header, nil)
	}
	return answer
}

func (q query) pack(header dnsmessage.Header, question *dnsmessage.Question) ([]byte, error) {
	message := dnsmessage.Message{Header: header}
	if question != nil {
		message.Questions = []dnsmessage.Question{*question}
	}
	if q.udpSize > 0 {
		edns := dnsmessage.Resource{Body: &dnsmessage.OPTResource{}}
		if err := edns.Header.SetEDNS0(q.udpSize, dnsmessage.RCodeSuccess, q.dnssecOK); err != nil {
			return nil, err
		}
		message.Additionals = []dnsmessage.Resource{edns}
	}
	return message.Pack()
}

// adopt checks that answer answers sent, and gives it the guest's ID and spelling.
func (q query) adopt(answer, sent []byte) bool {
	const responseBit, typeAndClass = 0x80, 4
	end := dnsHeaderBytes + len(q.name) + 2 + typeAndClass
	if len(answer) < dnsHeaderBytes || !bytes.Equal(answer[:2], sent[:2]) || answer[2]&responseBit == 0 {
		return false
	}
	// A server that cannot read a query answers with no question.
	if questions := binary.BigEndian.Uint16(answer[4:]); questions > 0 {
		if len(answer) < end || !bytes.EqualFold(answer[dnsHeaderBytes:end-typeAndClass], sent[dnsHeaderBytes:end-typeAndClass]) ||
			!bytes.Equal(answer[end-typeAndClass:end], sent[end-typeAndClass:end]) {
			return false
		}
		for i, c := range q.question.Name.Data[:len(q.name)] {
			if c != '.' { // on the wire each dot is a length, and one more comes first
				answer[dnsHeaderBytes+1+i] = c
			}
		}
	}
	binary.BigEndian.PutUint16(answer, q.header.ID)
	return true
}
