package network

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// pathPattern matches the paths of requests, as the guest sends them. Servers
// decode and normalize a path in different ways, so a path matches only if every
// such reading does: literal segments must be spelled as in the pattern, and
// what a wildcard matches must not be able to move to another segment.
type pathPattern struct {
	segments []string // percent-encoded, or anySegment
	rest     bool     // it ends in "/*"
}

const anySegment = "*"

var errPartialWildcard = errors.New(`has a "*" inside a path segment, and "*" matches only whole segments`)

// parsePath takes a path that starts with "/". With errPartialWildcard, it also
// returns the nearest valid pattern.
func parsePath(path string) (p pathPattern, err error) {
	p.segments = strings.Split(path[1:], "/")
	for i, segment := range p.segments {
		switch {
		case segment == "**":
			p.segments, p.rest = p.segments[:i], true
			return p, errPartialWildcard
		case segment != anySegment && strings.ContainsAny(segment, "*{}"):
			p.segments[i], err = anySegment, errPartialWildcard
		case strings.ContainsAny(segment, " \t"):
			return p, errors.New("has a space in its path; write %20, or give each entry a string of its own")
		case segment == "" && i < len(p.segments)-1, strings.Contains(segment, `\`), !staysInPlace(segment, false):
			return p, errors.New(`has a path that servers read in different ways; remove any "..", ".", "//" or backslash`)
		default:
			p.segments[i] = escapeSegment(segment)
		}
	}
	if last := len(p.segments) - 1; p.segments[last] == anySegment {
		p.segments, p.rest = p.segments[:last], true
	}
	return p, err
}

// escapeSegment encodes the bytes that clients never send as they are.
func escapeSegment(segment string) string {
	var escaped strings.Builder
	for _, c := range []byte(segment) {
		if c >= 0x7f || c == '"' || c == '<' || c == '>' {
			escaped.WriteString(fmt.Sprintf("%%%02X", c))
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}

func (p pathPattern) text() string {
	if p.rest {
		return "/" + strings.Join(append(slices.Clip(p.segments), anySegment), "/")
	}
	return "/" + strings.Join(p.segments, "/")
}

func (p pathPattern) matches(path string) bool {
	path, _, _ = strings.Cut(path, "?")
	path, more := strings.CutPrefix(path, "/")
	if !more {
		return false
	}
	var segment string
	for _, want := range p.segments {
		if !more {
			return false
		}
		if segment, path, more = strings.Cut(path, "/"); !segmentMatches(want, segment) {
			return false
		}
	}
	if more && !p.rest {
		return false
	}
	for hasPrefix := len(p.segments) > 0; more; {
		segment, path, more = strings.Cut(path, "/")
		if !staysInPlace(segment, false) || hasPrefix && (segment == "" && more || strings.Contains(segment, `\`)) {
			return false
		}
	}
	return true
}

func segmentMatches(want, segment string) bool {
	if want == anySegment {
		return staysInPlace(segment, true)
	}
	if len(want) != len(segment) {
		return false
	}
	for i := range len(want) {
		inEscape := i >= 1 && want[i-1] == '%' || i >= 2 && want[i-2] == '%'
		if want[i] != segment[i] && (!inEscape || !isHexLetter(want[i]) || want[i]|0x20 != segment[i]|0x20) {
			return false
		}
	}
	return true
}

func isHexLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'f' }

// staysInPlace reports whether no server can read a raw segment as a move to the
// same or the parent folder. With single, none may read it as more or less than
// one segment either.
func staysInPlace(segment string, single bool) bool {
	if strings.ContainsAny(segment, "# ") {
		return false
	}
	var buffer [256]byte
	text, ok := decodeFully(append(buffer[:0], segment...))
	if !ok || single && (len(text) == 0 || text[0] == ';' || bytes.ContainsAny(text, `/\?#`)) {
		return false
	}
	onlyDots, dots := true, 0 // in the current piece, up to any parameters
	for _, c := range text {
		switch {
		case c < ' ' || c == 0x7f || c == 0xc0 || c == 0xc1: // the last two begin overlong UTF-8
			return false
		case c == '.':
			dots++
		case c == ' ':
		case strings.IndexByte(`/\;?#`, c) < 0:
			onlyDots = false
		case onlyDots && dots > 0:
			return false
		default:
			onlyDots, dots = c == '/' || c == '\\', 0
		}
	}
	return !onlyDots || dots == 0
}

// decodeFully percent-decodes in place, repeatedly, as a chain of proxies might.
func decodeFully(text []byte) (decoded []byte, ok bool) {
	const maxRounds = 4
	for range maxRounds {
		if bytes.Contains(text, []byte("%u00")) || bytes.Contains(text, []byte("%U00")) { // IIS decodes these too
			return nil, false
		}
		decoded = text[:0]
		for i := 0; i < len(text); i++ {
			c := [1]byte{text[i]}
			if c[0] == '%' && i+2 < len(text) && isHex(text[i+1]) && isHex(text[i+2]) {
				_, _ = hex.Decode(c[:], text[i+1:i+3])
				i += 2
			}
			decoded = append(decoded, c[0])
		}
		if len(decoded) == len(text) {
			return decoded, true
		}
		text = decoded
	}
	return nil, false
}

func isHex(c byte) bool { return isDigit(c) || isHexLetter(c) }

func (p pathPattern) intersect(other pathPattern) (pathPattern, bool) {
	if len(p.segments) < len(other.segments) {
		p, other = other, p
	}
	if len(p.segments) > len(other.segments) && !other.rest {
		return pathPattern{}, false
	}
	both := pathPattern{segments: slices.Clone(p.segments), rest: p.rest && other.rest}
	for i, segment := range other.segments {
		wide := both.segments[i]
		if wide != anySegment {
			wide, segment = segment, wide
		}
		if segment != anySegment && !segmentMatches(wide, segment) {
			return pathPattern{}, false
		}
		both.segments[i] = segment
	}
	return both, true
}
