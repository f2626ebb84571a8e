package dnsfilter

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

func TestRememberedAddressesAreBoundedByCount(t *testing.T) {
	var table addressTable
	inUse, idle := netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("203.0.113.2")
	table.learn("db.test", []netip.Addr{inUse, idle}, true)
	next := netip.MustParseAddr("2001:db8::")
	for i := range 4 * maxPortNamePairs {
		next = next.Next()
		table.learn("rotating.test", []netip.Addr{next}, i%2 == 0)
		if i%1000 == 0 {
			table.names(inUse)
		}
	}
	assert.Len(t, table.byAddress, maxPortNamePairs+maxOtherPairs)
	assert.Equal(t, []string{"db.test"}, table.names(inUse))
	assert.Empty(t, table.names(idle))

	for _, name := range []string{"b.test", "db.test", "db.test"} {
		table.learn(name, []netip.Addr{inUse}, true)
	}
	assert.Equal(t, []string{"db.test", "b.test"}, table.names(inUse))
}

// FuzzAddressesOf compares the addresses with those in the fully parsed message.
func FuzzAddressesOf(f *testing.F) {
	const question = "\x12\x34\x81\x80\x00\x01\x00\x02\x00\x00\x00\x00\x02db\x04test\x00\x00\x01\x00\x01"
	const a, ttl = "\x00\x01\x00\x01", "\x00\x00\x00\x00"
	f.Add([]byte(question + "\xc0\x0c" + a + ttl + "\x00\x04\xcb\x00\x71\x01\x01x\x00" + a + ttl + "\x00\x04\xcb\x00\x71\x02"))
	f.Add([]byte(question + "\xc0\x0c\x00\x1c\x00\x01" + ttl + "\x00\x10" + "0123456789abcdef" + "\xc0\x0c" + a + ttl + "\x00\x00"))
	f.Fuzz(func(t *testing.T, response []byte) {
		got := addressesOf(response, "db.test")
		require.LessOrEqual(t, len(got), maxAddressesPerResponse)
		var m dnsmessage.Message
		if m.Unpack(response) != nil || len(m.Answers) > maxAddressesPerResponse {
			return
		}
		var want []netip.Addr
		for _, record := range m.Answers {
			if hostname(record.Header.Name) != "db.test" || record.Header.Class != dnsmessage.ClassINET {
				continue
			}
			if v4, ok := record.Body.(*dnsmessage.AResource); ok && record.Header.Length == 4 {
				want = append(want, netip.AddrFrom4(v4.A))
			} else if v6, ok := record.Body.(*dnsmessage.AAAAResource); ok && record.Header.Length == 16 {
				want = append(want, netip.AddrFrom16(v6.AAAA).Unmap())
			}
		}
		require.Equal(t, want, got)
	})
}
