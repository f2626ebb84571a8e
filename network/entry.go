package network

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
)

// entry is one string of a list, parsed. Exactly one of prefix, pattern and
// preset is set.
type entry struct {
	prefix  netip.Prefix // masked and unmapped
	pattern string       // a name or wildcard, in normal form
	preset  string       // without its "@"

	ports   PortRange // zero means every port of a range, or the web ports of a name
	udp     bool
	request *requestPattern // if set, ports is one port

	until int64 // when it expires, in Unix milliseconds; zero for never, and unresolved for a duration

	text  string // as written; for the entries of a preset, the preset
	index int    // in its list
}

var everyAddress = entry{prefix: netip.PrefixFrom(netip.IPv4Unspecified(), 0), text: AllTraffic}

// coversAll reports whether the entry stands for both address families.
func (e entry) coversAll() bool { return e.prefix == everyAddress.prefix }

// isPlainRange reports whether the entry is an address or range and no more, which needs no deny-all.
func (e entry) isPlainRange() bool { return e.prefix.IsValid() && e.ports.isZero() && !e.expires() }

func (e entry) expires() bool { return e.until != 0 }

// end is until in a form that compares: an entry that never expires ends last.
func (e entry) end() int64 { return cmp.Or(e.until, math.MaxInt64) }

// prefixes returns the one or two ranges that the entry stands for.
func (e *entry) prefixes() []netip.Prefix {
	if e.coversAll() {
		return bothFamilies
	}
	return []netip.Prefix{e.prefix}
}

var bothFamilies = []netip.Prefix{everyAddress.prefix, netip.PrefixFrom(netip.IPv6Unspecified(), 0)}

func (e entry) protocol() Protocol {
	if e.udp {
		return ProtocolUDP
	}
	return ProtocolTCP
}

// namePorts returns the ports of a name's entry.
func (e entry) namePorts() []PortRange {
	if e.ports.isZero() {
		return webPorts
	}
	return []PortRange{e.ports}
}

func (e entry) hasPort(port uint16) bool {
	return slices.ContainsFunc(e.namePorts(), func(ports PortRange) bool { return ports.contains(port) })
}

// canonical returns text that parses to e.
func (e entry) canonical() string {
	if until := e.until; until != 0 {
		e.until = 0
		return e.canonical() + untilText(until)
	}
	host := e.pattern
	switch {
	case e.request != nil:
		return e.request.text(host, e.ports.First)
	case e.prefix.IsSingleIP() && !e.prefix.Addr().IsUnspecified():
		host = e.prefix.Addr().String()
	case e.prefix.IsValid():
		host = e.prefix.String()
	}
	if e.ports.isZero() {
		return host
	}
	if e.prefix.Addr().Is6() {
		host = "[" + host + "]"
	}
	if e.udp {
		return host + ":" + e.ports.text() + "/udp"
	}
	return host + ":" + e.ports.text()
}

// needs returns the features that a platform must have to accept the entry.
func (e entry) needs() (needs Features) {
	if e.prefix.Addr().Is6() {
		needs |= FeatureIPv6
	}
	if e.pattern != "" {
		needs |= FeatureNames
	}
	if isWildcard(e.pattern) {
		needs |= FeatureWildcards
	}
	switch {
	case e.preset != "":
		return FeaturePresets
	case e.request != nil:
		return needs | FeatureRequests
	case e.ports.isZero():
		return needs
	case e.pattern != "" && !slices.Contains(webPorts, e.ports):
		return needs | FeaturePorts | FeatureNamePorts
	}
	return needs | FeaturePorts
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
	code        Code
	cause       error // finishes a sentence that begins with the quoted entry
	needsAdvice bool  // the cause may not say what to write instead
}

func refuse(code Code, why string) refusal { return refusal{code: code, cause: errors.New(why)} }

// readEntry parses an entry, and checks that the list and the platform accept it.
func (p Profile) readEntry(text string, list listKind) (entry, refusal) {
	e, err := parseHostEntry(text)
	if err != nil {
		if rest, expiry, found := cutExpiry(text); found {
			return p.readExpiring(rest, expiry, list)
		}
		var refused refusal
		if e, refused = p.readExtension(text, list, err); refused.code != "" {
			return e, refused
		}
	}
	switch isName := e.pattern != ""; {
	case e.preset != "":
		return e, p.checkPreset(e.preset)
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
	case !e.ports.isZero() && e.needs()&^p.Features == FeatureNamePorts:
		return e, refuse(CodeUnsupported, "has a port"+onlyWebPorts)
	}
	return e, refusal{}
}

// readExtension reads the kinds of entry that E2B does not have. Where the
// platform lacks the kind, the text is as invalid as it is on E2B.
func (p Profile) readExtension(text string, list listKind, cause error) (entry, refusal) {
	if list == allowList || list == ruleKeys && strings.Contains(text, "://") {
		e, kind, err := parseExtension(text)
		if p.has(kind) && err == nil {
			return e, refusal{}
		} else if p.has(kind) && !errors.Is(err, errOtherKind) {
			return e, refusal{code: CodeInvalid, cause: err}
		}
	}
	return entry{}, refusal{code: CodeInvalid, cause: cause, needsAdvice: true}
}

// parseEntry reads an entry of any kind.
func parseEntry(text string) (entry, error) {
	e, err := parseHostEntry(text)
	if err == nil {
		return e, nil
	}
	rest, expiry, found := cutExpiry(text)
	if !found {
		e, _, err = parseExtension(text)
	} else if e, err = parseEntry(rest); err == nil {
		e.until, err = expiry.parse()
	}
	return e, err
}

func parseExtension(text string) (e entry, kind Features, err error) {
	switch text = strings.TrimSpace(text); {
	case strings.Contains(text, "://"):
		e, err = parseRequestEntry(text)
		return e, FeatureRequests, err
	case strings.HasPrefix(text, "@") && isPattern(text[1:]):
		return entry{preset: presetName(text)}, FeaturePresets, nil
	}
	e, err = parsePortEntry(text)
	return e, FeaturePorts, err
}

// parseHostEntry reads an entry of E2B's: an address, a range, a name or a wildcard.
func parseHostEntry(text string) (e entry, err error) {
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

const mappedBits = 96 // the length of ::ffff:0:0/96

func canonicalPrefix(p netip.Prefix) (netip.Prefix, bool) {
	if p.Addr().Is4In6() {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
	}
	return p.Masked(), p.IsValid()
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
