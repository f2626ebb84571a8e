// Package mask hides credentials in the responses that a guest reads. It replaces
// each byte of a credential with '*', so lengths and offsets do not change.
package mask

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
)

// Set is an immutable set of strings to hide.
type Set struct {
	patterns []pattern
	longest  int
}

// pattern is a string with its Knuth-Morris-Pratt table, so that a search takes
// linear time whatever a tenant chooses as its secret and a server sends.
type pattern struct {
	text string
	// fallback[i] is the length of the longest proper prefix of text[:i+1] that is also its suffix.
	fallback []int32
}

// New returns the Set for some values, or nil if all are empty. It also has the
// forms in which servers commonly quote a value: escaped for JSON or for a URL.
func New(values ...string) *Set {
	var texts []string
	for _, value := range values {
		texts = append(texts, spellings(value)...)
	}
	if texts == nil {
		return nil
	}
	slices.Sort(texts)
	s := &Set{}
	for _, text := range slices.Compact(texts) {
		s.patterns, s.longest = append(s.patterns, newPattern(text)), max(s.longest, len(text))
	}
	return s
}

// Size returns the most memory that the Set for some values takes, with one response's use of it.
func Size(values ...string) int {
	const perByte, perPattern, heldCopies = 5, 64, 3 // a byte has an entry in a table
	size, longest := 0, 0
	for _, value := range values {
		for _, text := range spellings(value) {
			size, longest = size+perByte*len(text)+perPattern, max(longest, len(text))
		}
	}
	return size + heldCopies*longest
}

func spellings(value string) []string {
	if value == "" {
		return nil
	}
	quoted, _ := json.Marshal(value) // never fails for a string
	forURL := url.QueryEscape(value)
	texts := []string{
		value, string(quoted[1 : len(quoted)-1]), jsonEscapes.Replace(value),
		strings.ReplaceAll(value, "/", `\/`), strings.ReplaceAll(value, "+", `\u002B`), // PHP and .NET
		forURL, strings.ReplaceAll(forURL, "%2F", "/"), // Python
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// jsonEscapes are the ones that every encoder makes. Go's also escapes '<', '>' and '&'.
var jsonEscapes = strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\t", `\t`)

func newPattern(text string) pattern {
	p := pattern{text, make([]int32, len(text))}
	for i := 1; i < len(text); i++ {
		p.fallback[i] = int32(p.advance(int(p.fallback[i-1]), text[i]))
	}
	return p
}

// advance returns how many bytes of the pattern match after c, if matched did before it.
func (p *pattern) advance(matched int, c byte) int {
	for matched > 0 && p.text[matched] != c {
		matched = int(p.fallback[matched-1])
	}
	if p.text[matched] == c {
		matched++
	}
	return matched
}

// String returns text with the Set's strings hidden.
func (s *Set) String(text string) string {
	if !slices.ContainsFunc(s.patterns, func(p pattern) bool { return strings.Contains(text, p.text) }) {
		return text
	}
	return string(s.newStream().next([]byte(text), true))
}

// Header hides the Set's strings in the values of a header or trailer. It removes a
// field whose name has one, in any letter case, because parsers change the case.
func (s *Set) Header(header http.Header) {
	for name, values := range header {
		for i, value := range values {
			values[i] = s.String(value)
		}
		if slices.ContainsFunc(s.patterns, func(p pattern) bool { return p.isIn(name) }) {
			delete(header, name)
		}
	}
}

// minDistinct is the length below which a text is likely to occur by chance. It keeps a
// very short secret from removing fields such as Content-Type.
const minDistinct = 8

func (p *pattern) isIn(name string) bool {
	return len(p.text) >= minDistinct && len(name) >= len(p.text) && strings.Contains(strings.ToLower(name), strings.ToLower(p.text))
}

// Credentials returns what to hide in the response to a request whose header has some secret
// values: those values, the forms in which they are sent, and the parts that a server may quote alone.
func Credentials(values []string, header http.Header) []string {
	all := slices.Clone(values)
	addPart := func(part string) {
		if len(part) >= minDistinct {
			all = append(all, part)
		}
	}
	var keys []string // each value, and what follows its scheme
	for _, value := range values {
		value = textproto.TrimString(value) // as HTTP does
		all, keys = append(all, value), append(keys, value)
		if _, key, found := strings.Cut(value, " "); found { // as in "Bearer KEY"
			key = textproto.TrimString(key)
			keys = append(keys, key)
			addPart(key)
		}
		if containsAny(strings.Join(header["Cookie"], ";"), []string{value}) {
			cookies := strings.FieldsFunc(value, func(r rune) bool { return r == ';' })
			for i, cookie := range cookies {
				cookies[i] = textproto.TrimString(cookie)
				_, key, _ := strings.Cut(cookies[i], "=")
				addPart(key)
			}
			all = append(all, strings.Join(cookies, "; ")) // HTTP/2 sends them one by one
		}
	}
	for _, lines := range header {
		for _, line := range lines {
			encoded, plain, ok := cutBasic(line)
			if !ok || !containsAny(line, keys) && !containsAny(plain, keys) {
				continue
			}
			all = append(all, encoded)
			// If one secret has both the user and the password, the key is the last of them.
			user, password, found := strings.Cut(plain, ":")
			if found && !strings.ContainsAny(plain, "\r\n") && (containsAny(line, keys) || slices.Contains(keys, plain)) {
				addPart(cmp.Or(password, user))
			}
		}
	}
	for _, value := range all { // encoders escape padding in many ways
		addPart(strings.TrimRight(value, "="))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func containsAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return part != "" && strings.Contains(text, part) })
}

// cutBasic returns the credentials of a header's value, if its scheme is Basic.
func cutBasic(value string) (encoded, plain string, ok bool) {
	const scheme = "Basic "
	if len(value) <= len(scheme) || !strings.EqualFold(value[:len(scheme)], scheme) {
		return "", "", false
	}
	encoded = strings.TrimSpace(value[len(scheme):])
	decoded, _ := base64.StdEncoding.DecodeString(encoded)
	return encoded, string(decoded), true
}
