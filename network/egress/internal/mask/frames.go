package mask

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// A message of gRPC or of a WebSocket can end in any byte, and its receiver may
// have to reply before another is sent. So nothing is held back past its end.

// messageReader masks length-prefixed messages, as gRPC, gRPC-Web and Connect send them.
func (s *Set) messageReader(r io.Reader) io.Reader {
	const compressed = 1
	stream, left := s.newStream(), int64(0)
	var prefix [5]byte
	return &pieceReader{next: func(buffer []byte) ([]byte, error) {
		if left == 0 {
			if _, err := io.ReadFull(r, prefix[:]); err != nil {
				return nil, err
			}
			if prefix[0]&compressed != 0 {
				return nil, ErrUnreadable
			}
			left = int64(binary.BigEndian.Uint32(prefix[1:]))
			return prefix[:], nil
		}
		n, err := r.Read(buffer[:min(int64(len(buffer)), left)])
		if left -= int64(n); err == io.EOF && left > 0 {
			err = io.ErrUnexpectedEOF
		}
		return stream.next(buffer[:n], left == 0), err
	}}
}

// The first two bytes of a WebSocket frame (RFC 6455, section 5.2).
const (
	finalBit, extensionBits, controlBit, opcodeBits = 0x80, 0x70, 0x08, 0x0f
	maskedBit, length16, length64                   = 0x80, 126, 127
)

// maxFragment is the most of one frame that is read before it is passed on.
const maxFragment = 32 << 10

// webSocket masks the frames that a server sends. A frame passes unchanged but for
// its stars, unless it is larger than maxFragment or a part of it must be held back.
// The message is then fragmented in another way, as an intermediary may do.
type webSocket struct {
	from    io.Reader
	message *stream
	opcode  byte  // of the next data frame to send
	left    int64 // in the frame that is being read
	final   bool  // that frame ends its message
}

// WebSocket returns the frames that a server sends to r, with the Set's strings hidden.
func (s *Set) WebSocket(r io.Reader) io.Reader {
	return &pieceReader{next: (&webSocket{from: r, message: s.newStream()}).nextFrame}
}

func (w *webSocket) nextFrame([]byte) ([]byte, error) {
	if w.left == 0 {
		first, length, err := w.readHeader()
		switch {
		case err != nil:
			return nil, err
		case first&controlBit != 0:
			payload, err := w.read(length)
			if err != nil {
				return nil, err
			}
			return frame(first, []byte(w.message.String(string(payload)))), nil
		case first&opcodeBits != 0:
			w.opcode = first & opcodeBits
		}
		w.left, w.final = length, first&finalBit != 0
	}
	payload, err := w.read(min(w.left, maxFragment))
	if err != nil {
		return nil, err
	}
	w.left -= int64(len(payload))
	first := w.opcode
	if w.opcode = 0; w.final && w.left == 0 {
		first |= finalBit
	}
	return frame(first, w.message.next(payload, first&finalBit != 0)), nil
}

func (w *webSocket) readHeader() (first byte, length int64, err error) {
	var start [2]byte
	if _, err := io.ReadFull(w.from, start[:]); err != nil {
		return 0, 0, err
	}
	first, size := start[0], uint64(start[1])
	if first&extensionBits != 0 || size&maskedBit != 0 || first&controlBit != 0 && size >= length16 {
		return 0, 0, ErrUnreadable
	}
	if size >= length16 {
		var extended [8]byte
		digits := extended[:]
		if size == length16 {
			digits = extended[6:]
		}
		if _, err := io.ReadFull(w.from, digits); err != nil {
			return 0, 0, unexpected(err)
		}
		if size = binary.BigEndian.Uint64(extended[:]); size > math.MaxInt64 {
			return 0, 0, ErrUnreadable
		}
	}
	return first, int64(size), nil
}

func (w *webSocket) read(length int64) ([]byte, error) {
	payload := make([]byte, length)
	_, err := io.ReadFull(w.from, payload)
	return payload, unexpected(err)
}

func frame(first byte, payload []byte) []byte {
	out := append(make([]byte, 0, 10+len(payload)), first)
	switch n := len(payload); {
	case n < length16:
		out = append(out, byte(n))
	case n <= math.MaxUint16:
		out = binary.BigEndian.AppendUint16(append(out, length16), uint16(n))
	default:
		out = binary.BigEndian.AppendUint64(append(out, length64), uint64(n))
	}
	return append(out, payload...)
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
