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
	case name == suffix:
		return text, nil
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

// patternCovers reports whether outer matches every name that inner does.
func patternCovers(outer, inner string) bool {
	return outer == inner || isWildcard(outer) && strings.HasSuffix(inner, outer[1:])
}

// intersectPatterns returns the pattern of the names that both match.
func intersectPatterns(a, b string) (both string, ok bool) {
	if patternCovers(a, b) {
		return b, true
	}
	return a, patternCovers(b, a)
}

// unlistedLabel stands for any label or path segment that no entry names.
const unlistedLabel = "any-other"
