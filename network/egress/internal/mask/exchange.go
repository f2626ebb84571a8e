package mask

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strings"
)

// ErrUnreadable is for a response in which credentials cannot be found. It must not reach the guest.
var ErrUnreadable = errors.New("the response is encoded in a way that the gateway cannot search for secrets")

// Exchange masks the response to one request.
type Exchange struct {
	*Set
	wanted    *byteRange // what the guest asked for, if the server is asked for more
	otherUnit bool       // the server is asked for a range that is not in bytes
}

// compressionOffers are the headers with which a client offers to take compressed content.
var compressionOffers = [...]string{"Accept-Encoding", "Grpc-Accept-Encoding", "Connect-Accept-Encoding"}

// Prepare changes the header of a request, so that its response can be masked. It
// calls changed with the name of each field that it sets or removes.
func (s *Set) Prepare(header http.Header, changed func(name string)) Exchange {
	for _, name := range compressionOffers {
		if header[name] != nil {
			header[name] = []string{"identity"}
			changed(name)
		}
	}
	// An extension may compress messages. Request-Range is an old name of Range.
	for _, name := range [...]string{"Sec-Websocket-Extensions", "Request-Range"} {
		if header[name] != nil {
			delete(header, name)
			changed(name)
		}
	}
	x := Exchange{Set: s}
	if header["Range"] != nil {
		x.wanted = widenRange(header, int64(s.longest-1))
		x.otherUnit = x.wanted == nil && header["Range"] != nil
		changed("Range")
	}
	return x
}

// Response masks the header, body and trailer of a final response other than a
// 101. It decompresses the body of a server that compresses unasked. A body whose
// length is then unknown has a ContentLength of -1.
func (x Exchange) Response(r *http.Response) error {
	var body io.Reader = r.Body
	hasBody := r.Body != http.NoBody && r.ContentLength != 0 && (r.Request == nil || r.Request.Method != http.MethodHead)
	decompress, known := decompressor(r.Header["Content-Encoding"])
	switch {
	case !known && hasBody, decompress != nil && hasBody && r.StatusCode == http.StatusPartialContent:
		return ErrUnreadable
	case x.otherUnit && r.StatusCode == http.StatusPartialContent && hasByteRanges(r.Header): // with no margins
		return ErrUnreadable
	case decompress != nil && hasBody:
		body, r.ContentLength = &lazyReader{from: body, open: decompress}, -1
		for _, name := range [...]string{"Content-Encoding", "Content-Length", "Accept-Ranges"} {
			delete(r.Header, name)
		}
		removeDigests(r.Header)
	}
	if hasMessages(r.Header.Get("Content-Type")) && r.StatusCode == http.StatusOK {
		body = x.messageReader(body)
	} else {
		body = x.Reader(body)
	}
	if x.wanted != nil && r.StatusCode == http.StatusPartialContent {
		var err error
		if body, err = x.wanted.narrow(r, body, hasBody); err != nil {
			return err
		}
	}
	// The length is the gateway's to state, even if a short secret occurs in it.
	length := r.Header["Content-Length"]
	delete(r.Header, "Content-Length")
	if x.Header(r.Header); length != nil {
		r.Header["Content-Length"] = length
	}
	x.Header(r.Trailer)
	if r.Body != http.NoBody {
		r.Body = &maskedBody{Reader: body, Closer: r.Body, set: x.Set, response: r}
	}
	return nil
}

func removeDigests(header http.Header) {
	for _, name := range [...]string{"Content-Md5", "Content-Digest"} {
		delete(header, name)
	}
}

func hasMessages(contentType string) bool {
	contentType = strings.ToLower(contentType)
	return strings.HasPrefix(contentType, "application/connect+") ||
		strings.HasPrefix(contentType, "application/grpc") && !strings.HasPrefix(contentType, "application/grpc-web-text")
}

// maskedBody masks the trailer, which arrives with the end of the body.
type maskedBody struct {
	io.Reader
	io.Closer
	set      *Set
	response *http.Response
}

func (b *maskedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err == io.EOF {
		b.set.Header(b.response.Trailer)
	}
	return n, err
}

// decompressor returns nil and true for content that is not compressed.
func decompressor(encodings []string) (open func(*bufio.Reader) (io.Reader, error), known bool) {
	switch strings.ToLower(strings.Join(encodings, ",")) {
	case "", "identity", "none", "binary", "utf-8", "aws-chunked": // servers send all of these with plain content
		return nil, true
	case "gzip", "x-gzip":
		return openGzip, true
	case "deflate":
		return openDeflate, true
	}
	return nil, false
}

// openGzip reads one member. By itself, gzip.Reader would keep the end of a member
// until the next had begun, and some servers send one for each event.
func openGzip(r *bufio.Reader) (io.Reader, error) {
	member, err := gzip.NewReader(r)
	if err == nil {
		member.Multistream(false)
	}
	return member, err
}

// openDeflate also reads a stream with no zlib header, as clients do.
func openDeflate(r *bufio.Reader) (io.Reader, error) {
	if start, _ := r.Peek(2); len(start) == 2 && start[0]&0x0f == 8 && (int(start[0])<<8|int(start[1]))%31 == 0 {
		return zlib.NewReader(r)
	}
	return flate.NewReader(r), nil
}

// lazyReader decompresses one stream after another, to the end of its input. It
// opens each only when it is read, so the response's header does not wait for the body.
type lazyReader struct {
	from     io.Reader
	open     func(*bufio.Reader) (io.Reader, error)
	buffered *bufio.Reader
	current  io.Reader
}

func (r *lazyReader) Read(p []byte) (n int, err error) {
	if r.buffered == nil {
		r.buffered = bufio.NewReader(r.from)
	}
	if r.current == nil {
		if _, err := r.buffered.Peek(1); err != nil {
			return 0, err
		}
		if r.current, err = r.open(r.buffered); err != nil {
			return 0, unexpected(err)
		}
	}
	if n, err = r.current.Read(p); errors.Is(err, io.EOF) {
		r.current, err = nil, nil
	}
	return n, err
}
