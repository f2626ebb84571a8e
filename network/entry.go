package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"unicode"
)

// addressEntry is an address or range of a list.
type addressEntry struct {
	prefix netip.Prefix // masked and unmapped
	text   string       // as written
	index  int          // in its list
}

// nameEntry is a name or wildcard of allowOut.
type nameEntry struct {
	pattern string // in normal form
	text    string // as written
	index   int
}

// coversAll reports whether the entry stands for both address families.
func (e addressEntry) coversAll() bool { return e.prefix.Bits() == 0 && e.prefix.Addr().Is4() }

// prefixes returns the one or two ranges that the entry stands for.
func (e addressEntry) prefixes() []netip.Prefix {
	if e.coversAll() {
		return []netip.Prefix{e.prefix, netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	}
	return []netip.Prefix{e.prefix}
}

const mappedBits = 96 // the length of ::ffff:0:0/96

func canonicalPrefix(p netip.Prefix) (netip.Prefix, bool) {
	if p.Addr().Is4In6() {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
	}
	return p.Masked(), p.IsValid()
}

// parseEntry reads a list entry as either a range or a name pattern. Its error
// finishes a sentence that begins with the quoted entry.
func parseEntry(text string) (prefix netip.Prefix, pattern string, err error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return prefix, "", errors.New("is empty; remove it")
	}
	if strings.ContainsAny(text, ":/") || isDigit(text[len(text)-1]) {
		if prefix, ok, err := parseRange(text); ok {
			return prefix, "", err
		}
	}
	if pattern, err = parsePattern(text); err != nil {
		err = diagnose(text, err)
	}
	return prefix, pattern, err
}

// parseRange reports whether text has the form of an address or range, and if
// so whether it is one that a list may hold.
func parseRange(text string) (prefix netip.Prefix, ok bool, err error) {
	address, _, hasLength := strings.Cut(text, "/")
	addr, err := netip.ParseAddr(address)
	switch {
	case err != nil:
		return prefix, false, err
	case addr.Zone() != "":
		return prefix, true, fmt.Errorf("has a zone; write %q", addr.WithZone(""))
	case !hasLength && addr.Unmap().IsUnspecified():
		return prefix, true, fmt.Errorf("is no destination; for every address write %q", AllTraffic)
	case !hasLength:
		addr = addr.Unmap()
		return netip.PrefixFrom(addr, addr.BitLen()), true, nil
	}
	if prefix, err = netip.ParsePrefix(text); err != nil {
		return prefix, true, fmt.Errorf(`has a bad prefix length; after "/" write a number from 0 to %d`, addr.BitLen())
	}
	if prefix, ok = canonicalPrefix(prefix); !ok {
		return prefix, true, fmt.Errorf("is IPv4-mapped but shorter than /96; write it as IPv4, from %q", addr.Unmap())
	}
	return prefix, true, nil
}

// diagnose recognises the usual mistakes, so that the message can give the mend.
func diagnose(text string, cause error) error {
	if strings.Contains(text, "://") {
		if u, err := url.Parse(text); err == nil && isHost(u.Hostname()) {
			return fmt.Errorf("is a URL; write %q", u.Hostname())
		}
		return errors.New("is a URL; write only its host")
	}
	if strings.ContainsFunc(text, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }) {
		return errors.New("has a comma, semicolon or space in it; give each entry a string of its own")
	}
	if strings.Contains(text, "@") {
		return errors.New("has credentials in it; write only the host")
	}
	if host, _, err := net.SplitHostPort(text); err == nil && isHost(host) {
		return fmt.Errorf("has a port, and entries have none; write %q", host)
	}
	if host, _, ok := strings.Cut(text, "/"); ok {
		if isHost(host) {
			return fmt.Errorf("has a path; write %q", host)
		}
		return errors.New(`is not a range; write one such as "203.0.113.0/24"`)
	}
	if bare := strings.Trim(text, "[]\"'"); bare != text && isHost(bare) {
		return fmt.Errorf("has brackets or quotes around it; write %q", bare)
	}
	if suffix := strings.TrimLeft(text, "*."); suffix != text {
		if name, err := parseName(suffix); err == nil && !errors.Is(cause, errNameTooLong) {
			return fmt.Errorf("is not a name or wildcard; write %q for its subdomains, or %q", "*."+name, name)
		}
	}
	if first, last, ok := strings.Cut(text, "-"); ok && isAddress(first) && isAddress(last) {
		return errors.New(`is a span of addresses; write it as CIDR ranges, such as "203.0.113.0/24"`)
	}
	if strings.Count(text, ":") > 1 {
		return errors.New(`is not an IPv6 address; write one such as "2001:db8::1"`)
	}
	return cause
}

func isAddress(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func isHost(text string) bool {
	_, err := parsePattern(text)
	return err == nil || isAddress(text)
}
