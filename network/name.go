package network

import (
	"errors"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	maxNameBytes  = 253
	maxLabelBytes = 63
	// Punycode takes quadratic time, so text that cannot fit is refused first.
	maxUnicodeNameBytes = 4 * maxNameBytes
)

// Hyphens and underscores are left to lowerAndCheckName, which is less strict than IDNA.
var punycode = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.BidiRule())

// These finish a sentence that begins with the quoted name.
var (
	errNameTooLong  = errors.New("is longer than 253 bytes; write a shorter name")
	errLabelTooLong = errors.New("has a label longer than 63 bytes; check for a missing dot")
	errEmptyLabel   = errors.New("has an empty label; remove the extra dot")
	errNameChar     = errors.New("is not a name; use only letters, digits, '-', '_' and '.'")
	errNumericName  = errors.New("is neither an address nor a name; an IPv4 address is four numbers from 0 to 255, with no leading zeros")
	errWildcard     = errors.New(`has a misplaced "*"; the only wildcard is "*." before a name, so list each name`)
	errIDNA         = errors.New("is not a valid international name; write its punycode (xn--) form")
)

// NormalizeHost returns the name in a Host header, an SNI field or a DNS
// question as a Policy matches it: lower-case ASCII, with no port or final dot.
// It returns "" for an address, and for anything else that is not a name.
func NormalizeHost(host string) string {
	var buffer [maxNameBytes]byte
	return string(normalizeHost(&buffer, host))
}

// normalizeHost allocates only for a name outside ASCII.
func normalizeHost(buffer *[maxNameBytes]byte, host string) []byte {
	digits := len(host)
	for digits > 0 && isDigit(host[digits-1]) {
		digits--
	}
	if digits > 0 && host[digits-1] == ':' {
		host = host[:digits-1]
	}
	name, _ := normalizeName(buffer, host)
	return name
}

func normalizeName(buffer *[maxNameBytes]byte, name string) ([]byte, error) {
	if !isASCII(name) {
		if len(name) > maxUnicodeNameBytes {
			return nil, errNameTooLong
		}
		ascii, err := punycode.ToASCII(name)
		if err != nil || !utf8.ValidString(name) {
			return nil, errIDNA
		}
		name = ascii
	}
	name = strings.TrimSuffix(name, ".")
	if len(name) > maxNameBytes {
		return nil, errNameTooLong
	}
	lower := buffer[:copy(buffer[:], name)]
	if err := lowerAndCheckName(lower); err != nil {
		return nil, err
	}
	return lower, nil
}

func lowerAndCheckName(name []byte) error {
	label, numeric := 0, true
	for i, c := range name {
		switch {
		case 'a' <= c && c <= 'z', c == '-', c == '_':
			numeric = false
		case c == '.':
			if label == 0 {
				return errEmptyLabel
			}
			label, numeric = 0, true
			continue
		case isDigit(c):
		case 'A' <= c && c <= 'Z':
			name[i], numeric = c+'a'-'A', false
		case c == '*':
			return errWildcard
		default:
			return errNameChar
		}
		if label++; label > maxLabelBytes {
			return errLabelTooLong
		}
	}
	switch {
	case label == 0:
		return errEmptyLabel
	case numeric:
		return errNumericName
	}
	return nil
}

// parseName returns the normal form of a name with no wildcard.
func parseName(text string) (string, error) {
	var buffer [maxNameBytes]byte
	name, err := normalizeName(&buffer, text)
	if string(name) == text {
		return text, err
	}
	return string(name), err
}

// parsePattern returns the normal form of a name, "*.suffix" or "*".
func parsePattern(text string) (string, error) {
	if text == "*" {
		return text, nil
	}
	suffix, wildcard := strings.CutPrefix(text, "*.")
	name, err := parseName(suffix)
	switch {
	case err != nil || !wildcard:
		return name, err
	case len("*.")+len(name) > maxNameBytes:
		return "", errNameTooLong
	}
	return "*." + name, nil
}

func isWildcard(pattern string) bool { return strings.HasPrefix(pattern, "*") }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// nameMap finds the value of the most specific pattern that matches a name.
type nameMap[V string | headerRule] struct {
	exact    map[string]V
	suffixes map[string]V // "*.a.com" is under "a.com", and "*" under ""
}

// add keeps the first value of a pattern.
func (m *nameMap[V]) add(pattern string, value V) {
	target := &m.exact
	if isWildcard(pattern) {
		target, pattern = &m.suffixes, strings.TrimPrefix(pattern[1:], ".")
	}
	if *target == nil {
		*target = map[string]V{}
	}
	if _, ok := (*target)[pattern]; !ok {
		(*target)[pattern] = value
	}
}

func (m *nameMap[V]) empty() bool { return len(m.exact)+len(m.suffixes) == 0 }

func (m *nameMap[V]) match(host string) (value V, ok bool) {
	if host == "" || m.empty() {
		return value, false
	}
	var buffer [maxNameBytes]byte
	name := normalizeHost(&buffer, host)
	if len(name) == 0 {
		return value, false
	}
	if value, ok = m.exact[string(name)]; ok || len(m.suffixes) == 0 {
		return value, ok
	}
	for i, c := range name {
		if c != '.' {
			continue
		}
		if value, ok = m.suffixes[string(name[i+1:])]; ok {
			return value, true
		}
	}
	value, ok = m.suffixes[""]
	return value, ok
}
