package internet

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
)

// Zone is what a DNS server knows. Its records have a TTL of zero. The zero
// value is empty, and it is safe for concurrent use.
type Zone struct {
	mu    sync.Mutex
	names map[string][]netip.Addr
	asked []string
	// aliases has the target of each CNAME record.
	aliases map[string]string
}

// Set gives a lower-case name, with no final dot, its addresses.
func (z *Zone) Set(name string, addrs ...string) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.names == nil {
		z.names = map[string][]netip.Addr{}
	}
	z.names[name] = nil
	for _, addr := range addrs {
		z.names[name] = append(z.names[name], netip.MustParseAddr(addr))
	}
}

// SetCNAME makes a name an alias of target. Aliases must not form a loop.
func (z *Zone) SetCNAME(name, target string) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.aliases == nil {
		z.aliases = map[string]string{}
	}
	z.aliases[name] = target
}

// Lookup returns a name's addresses.
func (z *Zone) Lookup(name string) []netip.Addr {
	z.mu.Lock()
	defer z.mu.Unlock()
	for z.aliases[name] != "" {
		name = z.aliases[name]
	}
	return slices.Clone(z.names[name])
}

// Asked returns the name in each query so far.
func (z *Zone) Asked() []string {
	z.mu.Lock()
	defer z.mu.Unlock()
	return slices.Clone(z.asked)
}

// Respond returns the response to a packed query, or nil for a malformed one.
func (z *Zone) Respond(query []byte) []byte {
	var message dnsmessage.Message
	if message.Unpack(query) != nil || len(message.Questions) != 1 {
		return nil
	}
	question := message.Questions[0]
	name := strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))
	z.mu.Lock()
	z.asked = append(z.asked, name)
	owner := question.Name
	for z.aliases[name] != "" {
		name = z.aliases[name]
		target := dnsmessage.MustNewName(name + ".")
		message.Answers = append(message.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: owner, Class: dnsmessage.ClassINET}, Body: &dnsmessage.CNAMEResource{CNAME: target},
		})
		owner = target
	}
	addrs, known := z.names[name]
	z.mu.Unlock()

	message.Response, message.RecursionAvailable, message.Additionals = true, true, nil
	if !known {
		message.RCode = dnsmessage.RCodeNameError
	}
	for _, addr := range addrs {
		record := dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: owner, Class: dnsmessage.ClassINET}}
		switch {
		case addr.Is4() && question.Type == dnsmessage.TypeA:
			record.Body = &dnsmessage.AResource{A: addr.As4()}
		case addr.Is6() && question.Type == dnsmessage.TypeAAAA:
			record.Body = &dnsmessage.AAAAResource{AAAA: addr.As16()}
		default:
			continue
		}
		message.Answers = append(message.Answers, record)
	}
	reply, _ := message.Pack()
	return reply
}

// respondUDP truncates a response that is larger than 512 bytes.
func (z *Zone) respondUDP(query []byte) []byte {
	reply := z.Respond(query)
	var message dnsmessage.Message
	if len(reply) > 512 && message.Unpack(reply) == nil {
		message.Truncated, message.Answers = true, nil
		reply, _ = message.Pack()
	}
	return reply
}

// ServeDNS serves a zone over UDP and TCP.
func (in *Internet) ServeDNS(address string, zone *Zone) error {
	return errors.Join(in.ServeUDP(address, zone.respondUDP), in.ServeTCP(address, func(conn net.Conn) {
		for {
			var size uint16
			if binary.Read(conn, binary.BigEndian, &size) != nil {
				return
			}
			query := make([]byte, size)
			if _, err := io.ReadFull(conn, query); err != nil {
				return
			}
			reply := zone.Respond(query)
			_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
		}
	}))
}
