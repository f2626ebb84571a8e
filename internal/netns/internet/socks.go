package internet

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
)

// ServeSOCKS is a small SOCKS5 proxy that requires a password and resolves names in
// zone. Its address must be IPv4, and is the source of its IPv4 connections.
func (in *Internet) ServeSOCKS(address netip.AddrPort, username, password string, zone *Zone) error {
	return in.ServeTCP(address.String(), func(client net.Conn) {
		requests := bufio.NewReader(client)
		target, ok := greetSOCKS(requests, client, username, password, zone)
		var dialer net.Dialer
		if target.Addr().Is4() {
			dialer.LocalAddr = &net.TCPAddr{IP: address.Addr().AsSlice()}
		}
		var server net.Conn
		if !ok || in.Do(func() (err error) { server, err = dialer.Dial("tcp", target.String()); return err }) != nil {
			return
		}
		defer server.Close()
		_, _ = client.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
		in.run(client, func() { _, _ = io.Copy(client, server) })
		_, _ = io.Copy(server, requests)
	})
}

// greetSOCKS follows RFC 1928 and RFC 1929 as far as the request to connect.
func greetSOCKS(r io.Reader, w io.Writer, username, password string, zone *Zone) (target netip.AddrPort, ok bool) {
	ok = true
	read := func(size int) []byte {
		data := make([]byte, size)
		_, err := io.ReadFull(r, data)
		ok = ok && err == nil
		return data
	}
	text := func() string { return string(read(int(read(1)[0]))) }

	_, _ = read(1), text()
	_, _ = w.Write([]byte{5, 2})
	if _, name, word := read(1), text(), text(); name != username || word != password {
		_, _ = w.Write([]byte{1, 1})
		return target, false
	}
	_, _ = w.Write([]byte{1, 0})

	var addr netip.Addr
	const kindIPv4, kindName, kindIPv6 = 1, 3, 4
	switch read(4)[3] {
	case kindIPv4:
		addr = netip.AddrFrom4([4]byte(read(4)))
	case kindIPv6:
		addr = netip.AddrFrom16([16]byte(read(16)))
	case kindName:
		if addrs := zone.Lookup(text()); len(addrs) > 0 {
			addr = addrs[0]
		}
	}
	target = netip.AddrPortFrom(addr, binary.BigEndian.Uint16(read(2)))
	return target, ok && addr.IsValid()
}
