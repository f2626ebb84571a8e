package network

import (
	"bytes"
	"encoding/hex"
	"errors"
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
		if isPlainSegment(segment) {
			continue
		}
		switch stays, _ := readSegment(segment); {
		case segment == "**":
			p.segments, p.rest = p.segments[:i], true
			return p, errPartialWildcard
		case segment != anySegment && strings.ContainsAny(segment, "*{}"):
			p.segments[i], err = anySegment, errPartialWildcard
		case strings.ContainsAny(segment, " \t"):
			return p, errors.New("has a space in its path; write %20, or give each entry a string of its own")
		case segment == "" && i < len(p.segments)-1, strings.Contains(segment, `\`), !stays:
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
	escaped.Grow(len(segment))
	for _, c := range []byte(segment) {
		if c >= 0x7f || c == '"' || c == '<' || c == '>' {
			escaped.WriteString("%" + strings.ToUpper(hex.EncodeToString([]byte{c})))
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

// requestPath is the path of one request. It decodes its segments at most once,
// or a long path would cost that much for each of a tenant's entries.
type requestPath struct {
	text string // without the query

	scanned   bool
	moves     bool // a server could read some segment as a dot segment
	ambiguous bool // it has "//" or a backslash
	// notSingle has a bit for each segment that "*" does not match. No pattern has more segments.
	notSingle [maxRequestEntryBytes / 2 / 64]uint64
}

func (r *requestPath) scan() {
	r.scanned = true
	for i, rest, more := 0, r.text[1:], true; more && !r.moves; i++ {
		var segment string
		segment, rest, more = strings.Cut(rest, "/")
		stays, single := readSegment(segment)
		r.moves = !stays
		r.ambiguous = r.ambiguous || segment == "" && more || strings.Contains(segment, `\`)
		if !single && i/64 < len(r.notSingle) {
			r.notSingle[i/64] |= 1 << (i % 64)
		}
	}
}

func (p pathPattern) matches(path *requestPath) bool {
	rest, more := strings.CutPrefix(path.text, "/")
	if !more {
		return false
	}
	for _, want := range p.segments {
		if !more {
			return false
		}
		var segment string
		if segment, rest, more = strings.Cut(rest, "/"); want != anySegment && !sameSegment(want, segment) {
			return false
		}
	}
	if more && !p.rest {
		return false
	}
	if !path.scanned {
		path.scan()
	}
	for i, want := range p.segments {
		if want == anySegment && path.notSingle[i/64]&(1<<(i%64)) != 0 {
			return false
		}
	}
	return !path.moves && (!path.ambiguous || len(p.segments) == 0)
}

// sameSegment ignores the letter case of percent escapes, and of nothing else.
func sameSegment(want, segment string) bool {
	if len(want) != len(segment) || want == segment {
		return want == segment
	}
	for i := 0; i < len(want); i++ {
		if want[i] != segment[i] {
			return false
		}
		if isEscapeAt(want, i) {
			if !strings.EqualFold(want[i+1:i+3], segment[i+1:i+3]) {
				return false
			}
			i += 2
		}
	}
	return true
}

// normalSegments returns segments that are equal exactly where sameSegment says so.
func (p pathPattern) normalSegments() []string {
	if !slices.ContainsFunc(p.segments, func(segment string) bool { return len(segment) > 2 && strings.Contains(segment, "%") }) {
		return p.segments
	}
	normal := make([]string, len(p.segments))
	for n, segment := range p.segments {
		text := []byte(segment)
		for i := range text {
			if isEscapeAt(text, i) {
				copy(text[i:], strings.ToUpper(segment[i:i+3]))
			}
		}
		normal[n] = string(text)
	}
	return normal
}

func isEscapeAt[T string | []byte](text T, i int) bool {
	return text[i] == '%' && i+2 < len(text) && isHex(text[i+1]) && isHex(text[i+2])
}

// readSegment reports whether a raw segment stays in place, which means that no
// server can read it as a move to the same or the parent folder. It is single if
// no server can read it as more or less than one segment either.
func readSegment(segment string) (stays, single bool) {
	if isPlainSegment(segment) {
		return true, true
	}
	var buffer [256]byte
	text, ok := decodeFully(append(buffer[:0], segment...))
	stays = ok && !strings.ContainsAny(segment, "# ") && !mayBeDotSegment(text)
	return stays, stays && len(text) > 0 && text[0] != ';' && !bytes.ContainsAny(text, `/\?#`)
}

// isPlainSegment spares the usual segments, such as "README.md", from being decoded.
func isPlainSegment(segment string) bool {
	for i := range len(segment) {
		if c := segment[i]; !isLetterOrDigit(c) && c != '-' && c != '_' && (c != '.' || i == 0) {
			return false
		}
	}
	return segment != ""
}

// mayBeDotSegment takes a decoded segment.
func mayBeDotSegment(text []byte) bool {
	onlyDots, dots := true, 0 // in the current piece, up to any parameters
	for i, c := range text {
		switch {
		case c < ' ' || c == 0x7f || c >= 0xc0 && startsOverlong(text[i:]):
			return true
		case c == '.':
			dots++
		case c == ' ':
		case strings.IndexByte(`/\;?#`, c) < 0:
			onlyDots = false
		case onlyDots && dots > 0:
			return true
		default:
			onlyDots, dots = c == '/' || c == '\\', 0
		}
	}
	return onlyDots && dots > 0
}

// startsOverlong reports whether text starts like ASCII in overlong UTF-8, which lenient decoders accept.
func startsOverlong(text []byte) bool {
	switch text[0] {
	case 0xc0, 0xc1:
		return true
	case 0xe0, 0xf0, 0xf8, 0xfc:
		return len(text) > 1 && text[1]&^1 == 0x80
	}
	return false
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
			if isEscapeAt(text, i) {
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

func isHex(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'f' }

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
		if wide == anySegment {
			if _, single := readSegment(segment); !single {
				return pathPattern{}, false
			}
		} else if !sameSegment(wide, segment) {
			return pathPattern{}, false
		}
		both.segments[i] = segment
	}
	return both, true
}
