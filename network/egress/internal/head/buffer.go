// Package head parses the first bytes of a guest's stream: a TLS ClientHello, or the
// head of an HTTP/1 request. It knows no policy.
package head

import (
	"io"
	"slices"
)

const (
	// MaxBytes bounds a Buffer.
	MaxBytes = 64 << 10
	// FirstReadBytes holds a hello with a post-quantum key share.
	FirstReadBytes = 2 << 10
)

// Buffer reads the start of a stream. It keeps every byte that it reads, so that the
// caller can forward them unchanged.
type Buffer struct {
	Source io.Reader
	Data   []byte
	// Reserve, if set, is asked for the memory that growing beyond FirstReadBytes takes.
	// If it returns false, the stream seems to end there.
	Reserve func(bytes int) bool
}

// Need reads until Data has n bytes, and reports whether that succeeded.
func (b *Buffer) Need(n int) bool {
	if n > MaxBytes {
		return false
	}
	for len(b.Data) < n {
		if len(b.Data) == cap(b.Data) && !b.grow() {
			break
		}
		read, err := b.Source.Read(b.Data[len(b.Data):min(cap(b.Data), MaxBytes)])
		b.Data = b.Data[:len(b.Data)+read]
		if err != nil {
			break
		}
	}
	return len(b.Data) >= n
}

func (b *Buffer) grow() bool {
	const copies = 2 // a parser makes one
	more := min(max(len(b.Data), FirstReadBytes), MaxBytes-len(b.Data))
	if len(b.Data) > 0 && b.Reserve != nil && !b.Reserve(copies*more) {
		return false
	}
	b.Data = slices.Grow(b.Data, more)
	return true
}
