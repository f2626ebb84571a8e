package httpdiff

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// http2Wire has one stream at a time. Bodies fit in one frame, so it does not
// need to follow the peer's flow control.
type http2Wire struct {
	framer  *http2.Framer
	out     *bufio.Writer // reports write errors at Flush
	block   bytes.Buffer
	encoder *hpack.Encoder
	stream  uint32
}

func newHTTP2(in *bufio.Reader, out io.Writer, isClient bool) *http2Wire {
	c := &http2Wire{out: bufio.NewWriter(out)}
	c.framer, c.encoder = http2.NewFramer(c.out, in), hpack.NewEncoder(&c.block)
	c.framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	if isClient {
		_, _ = c.out.WriteString(http2.ClientPreface)
	} else {
		_, _ = in.Discard(len(http2.ClientPreface))
	}
	_ = c.framer.WriteSettings()
	_ = c.framer.WriteWindowUpdate(0, 1<<30)
	_ = c.out.Flush()
	return c
}

func (c *http2Wire) writeHeaders(header http.Header, end bool, pseudo ...string) {
	c.block.Reset()
	for i := 0; i < len(pseudo); i += 2 {
		_ = c.encoder.WriteField(hpack.HeaderField{Name: pseudo[i], Value: pseudo[i+1]})
	}
	for name, values := range header {
		for _, value := range values {
			_ = c.encoder.WriteField(hpack.HeaderField{Name: strings.ToLower(name), Value: value})
		}
	}
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: c.stream, BlockFragment: c.block.Bytes(), EndHeaders: true, EndStream: end})
}

func (c *http2Wire) write(m Message, _ string) error {
	for _, interim := range m.Interim {
		c.writeHeaders(interim.Header, false, ":status", strconv.Itoa(interim.Status))
	}
	if m.Status == 0 {
		c.stream = (c.stream + 1) | 1
		c.writeHeaders(m.Header, m.OneFrame, ":method", m.Method, ":scheme", "https", ":authority", m.Host, ":path", m.Target)
	} else {
		c.writeHeaders(m.Header, m.OneFrame, ":status", strconv.Itoa(m.Status))
	}
	if last := !m.Aborted && m.Trailer == nil; !m.OneFrame && (last || m.Body != "") {
		_ = c.framer.WriteData(c.stream, last, []byte(m.Body))
	}
	if m.Aborted {
		_ = c.framer.WriteRSTStream(c.stream, http2.ErrCodeInternal)
	} else if m.Trailer != nil {
		c.writeHeaders(m.Trailer, true)
	}
	return c.out.Flush()
}

func (c *http2Wire) read(method string) (m Message, err error) {
	for {
		frame, err := c.framer.ReadFrame()
		if err != nil {
			return m, err
		}
		id := frame.Header().StreamID
		if id != 0 && id < c.stream {
			continue
		}
		switch f := frame.(type) {
		case *http2.SettingsFrame:
			if !f.IsAck() {
				_ = c.framer.WriteSettingsAck()
				_ = c.out.Flush()
			}
		case *http2.PingFrame:
			_ = c.framer.WritePing(true, f.Data)
			_ = c.out.Flush()
		case *http2.RSTStreamFrame:
			if m.Aborted = method != "" || m.Header != nil; m.Aborted {
				return m, nil
			}
		case *http2.DataFrame:
			if m.Body += string(f.Data()); f.StreamEnded() {
				return m, nil
			}
		case *http2.MetaHeadersFrame:
			c.stream = id
			if m.addHeaders(f); f.StreamEnded() {
				return m, nil
			}
		}
	}
}

func (m *Message) addHeaders(f *http2.MetaHeadersFrame) {
	header := http.Header{}
	for _, field := range f.RegularFields() {
		header.Add(field.Name, field.Value)
	}
	switch status, _ := strconv.Atoi(f.PseudoValue("status")); {
	case m.Header != nil:
		m.Trailer = header
	case status/100 == 1:
		m.Interim = append(m.Interim, Message{Status: status, Header: header})
	default:
		m.Method, m.Target, m.Host = f.PseudoValue("method"), f.PseudoValue("path"), f.PseudoValue("authority")
		m.Status, m.Header, m.OneFrame = status, header, f.StreamEnded()
	}
}
