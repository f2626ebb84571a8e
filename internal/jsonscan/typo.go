package jsonscan

import (
	"fmt"
	"strings"
	"unicode"
)

// MaxUnknownFields limits the fields of a request that may be a host's own, because
// each is searched for a typo, and kept.
const MaxUnknownFields = 256

// ErrTooManyFields is for a request that has more.
var ErrTooManyFields = fmt.Errorf(`the body has more than %d unknown fields; put such data in "metadata"`, MaxUnknownFields)

// maxKeyBytes is longer than any field's key, however it is spelled.
const maxKeyBytes = 64

// Fold makes "deny_out", "DenyOut" and "deny-out" the same.
func Fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == '.' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, key)
}

// Lookalike returns the field that an unknown member was surely meant as, or nil. A host may
// have "timeouts" of its own, but hardly a "denyOutt" of any type: that key has two words.
func (fields Fields) Lookalike(key string, kind Kind) *Field {
	key = Fold(key)
	if f := fields.typoOf(key, kind); f != nil {
		return f
	}
	for i := range fields {
		if f := &fields[i]; f.Key != f.folded && WithinEdits(key, f.folded, 1) {
			return f
		}
	}
	return nil
}

// typoOf takes a folded key. A host may have a "networkID" or "ram" of its own, so a typo
// counts only if the key is long enough to tell, and the value has the field's type.
func (fields Fields) typoOf(key string, kind Kind) *Field {
	for i := range fields {
		if key == fields[i].folded {
			return &fields[i]
		}
	}
	for i := range fields {
		f := &fields[i]
		if kind != f.kind || key == strings.TrimPrefix(f.folded, "on") { // "timeout" is no "onTimeout"
			continue
		}
		if WithinEdits(key, f.folded, min(2, max(0, len(f.folded)-5))) || f.isExtendedBy(key) {
			return f
		}
	}
	return nil
}

// isExtendedBy matches "timeoutSeconds" and "denyOutList". A longer name for an object
// or a string, such as "networkConfig", is as likely to be the host's own.
func (f *Field) isExtendedBy(key string) bool {
	return f.kind != Object && f.kind != String && strings.HasPrefix(key, f.folded)
}

// Inside returns a field that an Object or Array holds at any depth, or nil.
func (fields Fields) Inside(v Value) *Field {
	for key, kind := range v.allKeys() {
		if len(key) > maxKeyBytes {
			continue
		}
		if f := fields.typoOf(Fold(key.Text()), kind); f != nil {
			return f
		}
	}
	return nil
}

// Nearest returns the best guess at the word that was meant, or "".
func Nearest(wrong string, words []string) string {
	const minPart = 4
	if len(wrong) > maxKeyBytes {
		return ""
	}
	wrong = Fold(wrong)
	for edits := range 3 {
		for _, word := range words {
			if WithinEdits(wrong, Fold(word), edits) {
				return word
			}
		}
	}
	for _, word := range words {
		if len(wrong) >= minPart && strings.Contains(Fold(word), wrong) { // "deny" for "denyOut"
			return word
		}
	}
	return ""
}

// WithinEdits reports whether adding, removing, changing or swapping bytes, at most
// so many times, turns a into b.
func WithinEdits(a, b string, edits int) bool {
	if max(len(a)-len(b), len(b)-len(a)) > edits {
		return false
	}
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" {
		return true
	}
	if edits--; edits < 0 {
		return false
	}
	swapped := len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0]
	return WithinEdits(a[1:], b[1:], edits) || WithinEdits(a[1:], b, edits) || WithinEdits(a, b[1:], edits) ||
		swapped && WithinEdits(a[2:], b[2:], edits)
}
