package sandbox

import (
	"encoding/binary"
	"strings"
)

// packedRecord is a record as the memory store keeps it. It never changes, so it
// can be copied outside the store's lock.
type packedRecord struct {
	Sandbox // without Metadata, if entries is not zero

	// A map takes about 50 bytes for each entry, however short. So large metadata
	// is kept as one string, in which each key and value follows its length.
	entries  int
	metadata string
}

func pack(sb Sandbox) *packedRecord {
	const smallMap = 8
	if len(sb.Metadata) <= smallMap {
		return &packedRecord{Sandbox: sb.Clone()}
	}
	var text strings.Builder
	text.Grow(metadataBytes(sb.Metadata) + 2*len(sb.Metadata))
	write := func(s string) {
		var length [binary.MaxVarintLen64]byte
		text.Write(binary.AppendUvarint(length[:0], uint64(len(s))))
		text.WriteString(s)
	}
	for key, value := range sb.Metadata {
		write(key)
		write(value)
	}
	entries := len(sb.Metadata)
	sb.Metadata = nil
	return &packedRecord{Sandbox: sb.Clone(), entries: entries, metadata: text.String()}
}

func (r *packedRecord) unpack() Sandbox {
	sb := r.Clone()
	if r.entries == 0 {
		return sb
	}
	rest := r.metadata
	read := func() (s string) {
		length, n := binary.Uvarint([]byte(rest[:min(len(rest), binary.MaxVarintLen64)]))
		s, rest = rest[n:][:length], rest[n:][length:]
		return s
	}
	sb.Metadata = make(map[string]string, r.entries)
	for range r.entries {
		key := read()
		sb.Metadata[key] = read()
	}
	return sb
}
