package connlog

import (
	"net/netip"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// A key is a row without its count and times, as one string: the text fields,
// each ended by a zero byte, and then the address. Looking up a key in a reused
// buffer does not allocate, and a stored key shares no memory with a request.
const keyFields = 8

func appendKey(key []byte, r *Row) []byte {
	key = append(appendASCII(key, string(r.Protocol), maxWordBytes), 0)
	key = append(appendASCII(key, r.Host, maxHostBytes), 0)
	key = append(appendASCII(key, r.Method, maxWordBytes), 0)
	key = append(appendASCII(key, r.Path, maxPathBytes), 0)
	key = append(append(key, r.Outcome...), 0)
	key = append(appendASCII(key, string(r.Reason), maxWordBytes), 0)
	key = append(appendPrintable(key, r.Entry, maxEntryBytes), 0)
	return appendAddress(key, r)
}

// savedKey returns the key of a row that a log returned. Its text is already
// encoded, and a second encoding would change the cutMark.
func savedKey(r *Row) (key []byte) {
	for _, text := range []string{string(r.Protocol), r.Host, r.Method, r.Path, string(r.Outcome), string(r.Reason), r.Entry} {
		key = append(appendPrintable(key, text, maxLineBytes), 0)
	}
	return appendAddress(key, r)
}

func appendAddress(key []byte, r *Row) []byte {
	key, _ = netip.AddrPortFrom(r.IP, r.Port).AppendBinary(key) // never fails
	return key
}

func parseKey(key string) Row {
	fields := strings.SplitN(key, "\x00", keyFields)
	var addr netip.AddrPort
	_ = addr.UnmarshalBinary([]byte(fields[7])) // appendKey wrote it
	return Row{
		Protocol: network.Protocol(fields[0]), Host: fields[1], Method: fields[2], Path: fields[3],
		Outcome: Outcome(fields[4]), Reason: network.Reason(fields[5]), Entry: fields[6],
		IP: addr.Addr(), Port: addr.Port(),
	}
}
