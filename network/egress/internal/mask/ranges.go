package mask

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
)

// With Range, a guest could read an echo in pieces that are each shorter than the
// credential. So the server is asked for a margin on each side, in which every
// credential that touches the range is whole, and the margins are cut off again.

// byteRange is the value of a Range header.
type byteRange struct {
	first, last int64 // last is toTheEnd if the range is open
	suffix      int64 // if not zero, the range is that many bytes at the end
	margin      int64
}

const toTheEnd = math.MaxInt64

// widenRange returns the range that header had. It returns nil for a unit other than
// bytes, which it leaves. It removes all but a single range, as a server may ignore any.
func widenRange(header http.Header, margin int64) *byteRange {
	value := strings.ToLower(strings.Join(header["Range"], ","))
	if !strings.Contains(value, "bytes") {
		return nil
	}
	spec, isBytes := strings.CutPrefix(value, "bytes=")
	from, to, hasDash := strings.Cut(strings.TrimSpace(spec), "-")
	first, hasFirst := parseOffset(from)
	last, hasLast := parseOffset(to)
	switch {
	case !isBytes || !hasDash:
	case from == "" && hasLast && last > 0:
		header.Set("Range", fmt.Sprintf("bytes=-%d", last+margin))
		return &byteRange{last: toTheEnd, suffix: last, margin: margin}
	case hasFirst && to == "":
		header.Set("Range", fmt.Sprintf("bytes=%d-", max(0, first-margin)))
		return &byteRange{first: first, last: toTheEnd, margin: margin}
	case hasFirst && hasLast && first <= last:
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", max(0, first-margin), last+margin))
		return &byteRange{first: first, last: last, margin: margin}
	}
	delete(header, "Range")
	return nil
}

func hasByteRanges(response http.Header) bool {
	return strings.Contains(strings.ToLower(response.Get("Content-Range")), "bytes") ||
		strings.HasPrefix(strings.ToLower(response.Get("Content-Type")), "multipart/byteranges")
}

// parseOffset leaves room to add a margin.
func parseOffset(text string) (int64, bool) {
	offset, err := strconv.ParseUint(text, 10, 62)
	return int64(offset), err == nil
}

// narrow turns a 206 for the widened range into the response for the wanted one.
func (wanted *byteRange) narrow(r *http.Response, body io.Reader, hasBody bool) (io.Reader, error) {
	var start, end int64
	var total string
	if _, err := fmt.Sscanf(r.Header.Get("Content-Range"), "bytes %d-%d/%s", &start, &end, &total); err != nil || start < 0 || end < start || end == toTheEnd {
		return nil, ErrUnreadable
	}
	first, last := max(wanted.first, start), min(wanted.last, end)
	if wanted.suffix > 0 {
		first = max(start, end-wanted.suffix+1)
	}
	size, sized := parseOffset(total)
	if sized && end < size-1 { // a server may send less than it was asked for
		if last = min(last, end-wanted.margin); last < first {
			return nil, ErrUnreadable
		}
	}
	if first > last { // the range begins after the end, and only its margin does not
		r.StatusCode, first, last = http.StatusRequestedRangeNotSatisfiable, end+1, end
		r.Header.Set("Content-Range", "bytes */"+strconv.FormatInt(end+1, 10))
	} else {
		r.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, total))
	}
	r.ContentLength = last - first + 1
	r.Header.Set("Content-Length", strconv.FormatInt(r.ContentLength, 10))
	removeDigests(r.Header)
	if !hasBody {
		return body, nil
	}
	return section(body, first-start, r.ContentLength), nil
}

// section returns length bytes of r from offset. It reads r to its end, so that the
// connection can carry another response.
func section(r io.Reader, offset, length int64) io.Reader {
	return &pieceReader{next: func(buffer []byte) ([]byte, error) {
		n, err := r.Read(buffer)
		skip := min(int64(n), offset)
		keep := min(int64(n)-skip, length)
		if offset, length = offset-skip, length-keep; length > 0 {
			err = unexpected(err)
		}
		return buffer[skip : skip+keep], err
	}}
}
