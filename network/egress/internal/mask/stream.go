package mask

import (
	"bytes"
	"io"
)

// stream masks one sequence of bytes that arrives in pieces. It holds back only
// an end of what has arrived that could be the start of a credential. A credential
// has no line break, so a complete line or event never waits.
type stream struct {
	*Set
	matched []int  // for each pattern, how much of it the input ends with
	held    []byte // as long as the longest of those
	found   []span
}

type span struct{ start, end int }

func (s *Set) newStream() *stream { return &stream{Set: s, matched: make([]int, len(s.patterns))} }

// next takes the next piece, which it may change, and returns the bytes that can be
// released. They are valid until the next call. After the last piece, the stream starts anew.
func (s *stream) next(piece []byte, last bool) []byte {
	offset, hold := len(s.held), 0
	s.found = s.found[:0]
	for i := range s.patterns {
		s.matched[i] = s.search(&s.patterns[i], s.matched[i], piece, offset)
		hold = max(hold, s.matched[i])
	}
	if offset > 0 {
		piece = append(s.held, piece...)
	}
	// Only now, or hiding one string would keep another that overlaps it from being found.
	for _, found := range s.found {
		for i := found.start; i < found.end; i++ {
			piece[i] = '*'
		}
	}
	if last {
		hold = 0
		clear(s.matched)
	}
	ready, held := piece[:len(piece)-hold], piece[len(piece)-hold:]
	switch {
	case hold == 0:
		s.held = nil
	case offset == 0:
		s.held = bytes.Clone(held) // the piece is the caller's
	default:
		s.held = held
	}
	return ready
}

// search adds the matches of p that end in piece to s.found, and returns the new value of matched.
func (s *stream) search(p *pattern, matched int, piece []byte, offset int) int {
	first := len(s.found)
	for i := 0; i < len(piece); i++ {
		if matched == 0 {
			skip := bytes.IndexByte(piece[i:], p.text[0])
			if skip < 0 {
				break
			}
			i += skip
		}
		if matched = p.advance(matched, piece[i]); matched < len(p.text) {
			continue
		}
		match := span{offset + i + 1 - matched, offset + i + 1}
		if last := len(s.found) - 1; last >= first && s.found[last].end >= match.start {
			s.found[last].end = match.end
		} else {
			s.found = append(s.found, match)
		}
		matched = int(p.fallback[matched-1])
	}
	return matched
}

// Reader returns the bytes of r with the Set's strings hidden. If r fails, the
// bytes that were held back are dropped.
func (s *Set) Reader(r io.Reader) io.Reader {
	stream := s.newStream()
	return &pieceReader{next: func(buffer []byte) ([]byte, error) {
		n, err := r.Read(buffer)
		return stream.next(buffer[:n], err == io.EOF), err
	}}
}

// pieceReader reads the pieces that a function returns. A piece may be the start
// of buffer, or memory that is valid until the next call.
type pieceReader struct {
	next  func(buffer []byte) ([]byte, error)
	ready []byte
	err   error
}

func (r *pieceReader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil && len(p) > 0 {
		r.ready, r.err = r.next(p)
	}
	n := copy(p, r.ready)
	if r.ready = r.ready[n:]; len(r.ready) > 0 {
		return n, nil
	}
	r.ready = nil
	return n, r.err
}
