package network

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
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

// entry is one string of a list: a range, or else a name pattern.
type entry struct {
	prefix  netip.Prefix
	pattern string
}

// listKind says where an entry stands, which decides what it may be.
type listKind int

const (
	allowList listKind = iota
	denyList
	ruleKeys
)

// refusal says why a list does not accept an entry. The zero value is none.
type refusal struct {
	code  Code
	cause error // finishes a sentence that begins with the quoted entry
}

func refuse(code Code, why string) refusal { return refusal{code, errors.New(why)} }

// readEntry parses an entry, and checks that the list and the platform accept it.
func (p Profile) readEntry(text string, list listKind) (entry, refusal) {
	e, err := parseEntry(text)
	if err != nil {
		return e, refusal{CodeInvalid, err}
	}
	switch isName := e.pattern != ""; {
	case list == ruleKeys && !isName:
		return e, refuse(CodeInvalid, "is an address, and rules match names; write the server's name")
	case list == ruleKeys && e.pattern == "*":
		return e, refuse(CodeInvalid, `would send the headers to every server; write a name or "*.suffix"`)
	case e.prefix.Addr().Is6() && !p.has(FeatureIPv6):
		return e, refuse(CodeUnsupported, "is IPv6, which this platform does not filter by address; remove it")
	case isName && list == denyList:
		return e, refuse(CodeNameInDeny, `is a name, and only addresses can be denied; deny "0.0.0.0/0" and list what you need in allowOut`)
	case isName && list == allowList && !p.has(FeatureNames):
		return e, refuse(CodeUnsupported, "is a name, and this platform enforces only addresses; list its addresses or ranges")
	case isWildcard(e.pattern) && !p.has(FeatureWildcards):
		return e, refuse(CodeUnsupported, "is a wildcard, and this platform matches only exact names; list each name")
	}
	return e, refusal{}
}

func parseEntry(text string) (e entry, err error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return e, errors.New("is empty; remove it")
	}
	if strings.ContainsAny(text, ":/") || isDigit(text[len(text)-1]) {
		var isOne bool
		if e.prefix, isOne, err = parseRange(text); isOne {
			return e, err
		}
	}
	e.pattern, err = parsePattern(text)
	return e, err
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
		return prefix, true, errors.New("has a zone; remove it")
	case !hasLength && addr.Unmap().IsUnspecified():
		return prefix, true, errors.New("is no destination; remove it")
	case !hasLength:
		addr = addr.Unmap()
		return netip.PrefixFrom(addr, addr.BitLen()), true, nil
	}
	if prefix, err = netip.ParsePrefix(text); err != nil {
		return prefix, true, fmt.Errorf(`has a bad prefix length; after "/" write a number from 0 to %d`, addr.BitLen())
	}
	if prefix, ok = canonicalPrefix(prefix); !ok {
		return prefix, true, errors.New("is IPv4-mapped but shorter than /96; write it as an IPv4 range")
	}
	return prefix, true, nil
}
