package network

import (
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"unique"
	"unsafe"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
)

// Redacted is printed in place of a [Secret]. The API also sends it in place of a
// header value that the caller may not see, and so refuses it in a new one.
const Redacted = "[redacted]"

// Secret is an immutable string that fmt and slog print as "[redacted]", and
// that go-cmp and other tools that use reflection cannot print. Its JSON is the
// string in plain text, except in a log of slog's. The zero value is the empty string.
type Secret struct {
	_ [0]func() // == would not take constant time: use Equal
	// A unique.Handle[string]. Reflection follows every other kind of pointer,
	// and interning keeps reflect.DeepEqual true for equal secrets.
	handle unsafe.Pointer
}

// This compiles only while a handle is exactly one pointer.
var _ [unsafe.Sizeof(unsafe.Pointer(nil))]byte = [unsafe.Sizeof(unique.Handle[string]{})]byte{}

// NewSecret wraps value.
func NewSecret(value string) (s Secret) {
	if value != "" {
		*s.interned() = unique.Make(value)
	}
	return s
}

func (s *Secret) interned() *unique.Handle[string] {
	return (*unique.Handle[string])(unsafe.Pointer(&s.handle))
}

// Reveal returns the string.
func (s Secret) Reveal() string {
	if s.IsZero() {
		return ""
	}
	return s.interned().Value()
}

// IsZero reports whether the string is empty.
func (s Secret) IsZero() bool { return s.handle == nil }

// Equal compares two secrets in a time that depends only on their lengths.
func (s Secret) Equal(other Secret) bool {
	return subtle.ConstantTimeCompare([]byte(s.Reveal()), []byte(other.Reveal())) == 1
}

// Format prints "[redacted]" for every verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, Redacted) }

// LogValue logs "[redacted]".
func (Secret) LogValue() slog.Value { return slog.StringValue(Redacted) }

// MarshalJSON writes the string in plain text, so that records lose nothing. While
// slog is writing a log record, it writes "[redacted]".
func (s Secret) MarshalJSON() ([]byte, error) {
	if !s.IsZero() && calledBySlog() {
		return jsonscan.Marshal(Redacted)
	}
	return jsonscan.Marshal(s.Reveal())
}

// UnmarshalJSON reads a JSON string.
func (s *Secret) UnmarshalJSON(text []byte) error {
	var value string
	if json.Unmarshal(text, &value) != nil {
		return errors.New("a secret must be a JSON string") // the cause may quote the value
	}
	*s = NewSecret(value)
	return nil
}
