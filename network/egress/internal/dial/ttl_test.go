package dial

import (
	"context"
	"encoding/binary"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

func recordOf(ttl uint32, body dnsmessage.ResourceBody) dnsmessage.Resource {
	return dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: dnsmessage.MustNewName("svc.example.org."), Class: dnsmessage.ClassINET, TTL: ttl}, Body: body}
}

// resolverWith asks an in-memory server, which has one response for each query type.
func resolverWith(responses map[dnsmessage.Type]dnsmessage.Message) *net.Resolver {
	return &net.Resolver{Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			var q dnsmessage.Message
			framed := make([]byte, 512)
			if n, _ := server.Read(framed); n < 2 || q.Unpack(framed[2:n]) != nil {
				return
			}
			m := responses[q.Questions[0].Type]
			m.ID, m.Response, m.RecursionAvailable, m.Questions = q.ID, true, true, q.Questions
			packed, _ := m.Pack()
			_, _ = server.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...))
		}()
		return client, nil
	}}
}

func TestTheTTLOfALookupIsItsShortest(t *testing.T) {
	type message = dnsmessage.Message
	root := dnsmessage.MustNewName("example.org.")
	a, aaaa := &dnsmessage.AResource{A: [4]byte{203, 0, 113, 1}}, &dnsmessage.AAAAResource{AAAA: [16]byte{0x20, 0x01, 0x0d, 0xb8}}
	answers := func(records ...dnsmessage.Resource) message { return message{Answers: records} }
	for name, c := range map[string]struct {
		a, aaaa message
		want    time.Duration
	}{
		"two families":   {answers(recordOf(60, a)), answers(recordOf(30, aaaa)), 30 * time.Second},
		"an alias":       {answers(recordOf(7, &dnsmessage.CNAMEResource{CNAME: root}), recordOf(60, a)), message{}, 7 * time.Second},
		"no IPv6":        {answers(recordOf(60, a)), message{Authorities: []dnsmessage.Resource{recordOf(900, &dnsmessage.SOAResource{NS: root, MBox: root, MinTTL: 20})}}, 20 * time.Second},
		"a failed query": {answers(recordOf(60, a)), message{Header: dnsmessage.Header{RCode: dnsmessage.RCodeServerFailure}}, partialTTL},
		"zero":           {answers(recordOf(0, a)), answers(recordOf(30, aaaa)), 0},
		"out of range":   {answers(recordOf(1<<31, a)), message{}, 0},
	} {
		resolver := resolverWith(map[dnsmessage.Type]message{dnsmessage.TypeA: c.a, dnsmessage.TypeAAAA: c.aaaa})
		addrs, ttl, err := lookUpWithTTL(t.Context(), resolver, "svc.example.org")
		require.NoError(t, err, name)
		assert.NotEmpty(t, addrs, name)
		assert.Equal(t, c.want, ttl, name)
	}
}

// No message, such as a forged one that the resolver rejects, can raise a TTL.
func FuzzObservedTTL(f *testing.F) {
	response := func(kind dnsmessage.Type, ttl uint32) []byte {
		record := recordOf(ttl, &dnsmessage.AResource{})
		packed, err := (&dnsmessage.Message{
			Questions: []dnsmessage.Question{{Name: record.Header.Name, Type: kind}}, Answers: []dnsmessage.Resource{record},
		}).Pack()
		require.NoError(f, err)
		return packed
	}
	genuine := response(dnsmessage.TypeA, 60)
	f.Add(response(dnsmessage.TypeAAAA, 3600))
	f.Fuzz(func(t *testing.T, forged []byte) {
		var seen TTLObserver
		seen.Observe(forged)
		seen.Observe(genuine)
		seen.Observe(forged)
		require.LessOrEqual(t, seen.TTL(), time.Minute)
		require.GreaterOrEqual(t, seen.TTL(), time.Duration(0))
	})
}
