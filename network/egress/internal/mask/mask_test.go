package mask_test

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/egress/internal/mask"
)

const secret = "sk-0123456789"

var stars = strings.Repeat("*", len(secret))

// masked is the reference: it tries every secret at every offset.
func masked(text string, secrets ...string) string {
	out := []byte(text)
	for _, secret := range secrets {
		for i := range len(text) {
			if strings.HasPrefix(text[i:], secret) {
				copy(out[i:], strings.Repeat("*", len(secret)))
			}
		}
	}
	return string(out)
}

// pieces returns one piece for each read, and then err.
type pieces struct {
	left [][]byte
	err  error
}

// errWaiting stands for a server that has sent all that it has for now.
var errWaiting = errors.New("the read would block")

func (p *pieces) Read(buffer []byte) (int, error) {
	if len(p.left) == 0 {
		return 0, p.err
	}
	n := copy(buffer, p.left[0])
	if p.left[0] = p.left[0][n:]; len(p.left[0]) == 0 {
		p.left = p.left[1:]
	}
	return n, nil
}

func split(random *rand.Rand, data []byte) (parts [][]byte) {
	for most := 1 << random.IntN(12); len(data) > 0; {
		n := min(len(data), 1+random.IntN(most))
		parts, data = append(parts, data[:n]), data[n:]
	}
	return parts
}

// generate uses few letters, so that secrets overlap themselves and each other.
func generate(random *rand.Rand) (text string, secrets []string) {
	word := func(n int) string {
		letters := make([]byte, n)
		for i := range letters {
			letters[i] = "aab"[random.IntN(3)]
		}
		return string(letters)
	}
	for range 1 + random.IntN(3) {
		secrets = append(secrets, word(3+random.IntN(20)))
	}
	for range random.IntN(30) {
		one := secrets[random.IntN(len(secrets))]
		text += []string{one, one[:random.IntN(len(one))], word(random.IntN(9)), "\x00\xff\n"}[random.IntN(4)]
	}
	return text, secrets
}

type flusher interface {
	io.WriteCloser
	Flush() error
}

var compressors = []struct {
	encoding string
	open     func(io.Writer) flusher
}{
	{"gzip", func(w io.Writer) flusher { return gzip.NewWriter(w) }},
	{"deflate", func(w io.Writer) flusher { return zlib.NewWriter(w) }},
	{"Deflate", func(w io.Writer) flusher { raw, _ := flate.NewWriter(w, flate.BestSpeed); return raw }},
}

func respond(t *testing.T, set *mask.Set, body io.Reader, header ...string) io.Reader {
	r := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: -1, Body: io.NopCloser(body)}
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	require.NoError(t, set.Prepare(nil, nil).Response(r))
	require.Empty(t, r.Header.Get("Content-Encoding"))
	return r.Body
}

func TestOnlyTheSecretsChangeHoweverABodyIsSplitOrCompressed(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 1))
		text, secrets := generate(random)
		wire, encoding := []byte(text), ""
		if seed%10 == 0 {
			var compressed bytes.Buffer
			compressor := compressors[random.IntN(len(compressors))]
			w := compressor.open(&compressed)
			for _, part := range split(random, wire) {
				_, _ = w.Write(part)
				require.NoError(t, w.Flush())
			}
			require.NoError(t, w.Close())
			wire, encoding = compressed.Bytes(), compressor.encoding
		}
		body := respond(t, mask.New(secrets...), &pieces{split(random, wire), io.EOF}, "Content-Encoding", encoding)
		var got bytes.Buffer
		_, err := io.CopyBuffer(struct{ io.Writer }{&got}, body, make([]byte, 1+random.IntN(64)))
		require.NoError(t, err, seed)
		require.Equal(t, masked(text, secrets...), got.String(), seed)
	}
}

func FuzzReader(f *testing.F) {
	f.Add("abab", "ba", "xababababx", uint8(3))
	f.Fuzz(func(t *testing.T, first, second, text string, step uint8) {
		const plain = "abcdefghijklmnopqrstuvwxyz0123456789-_" // these have no other spelling
		if first == "" || second == "" || strings.Trim(first+second, plain) != "" {
			return
		}
		body := &pieces{err: io.EOF}
		for rest := []byte(text); len(rest) > 0; {
			n := min(len(rest), int(step)+1)
			body.left, rest = append(body.left, rest[:n]), rest[n:]
		}
		set := mask.New(first, second)
		got, err := io.ReadAll(set.Reader(body))
		if want := masked(text, first, second); err != nil || string(got) != want || set.String(text) != want {
			t.Fatalf("got %q and %v, want %q", got, err, want)
		}
		// As frames, the same bytes are mostly malformed.
		_, _ = io.Copy(io.Discard, set.WebSocket(strings.NewReader(text)))
		r := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/grpc"}}, ContentLength: -1, Body: io.NopCloser(strings.NewReader(text))}
		if set.Prepare(nil, nil).Response(r) == nil {
			_, _ = io.Copy(io.Discard, r.Body)
		}
	})
}

func message(flags byte, payload string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload)))) + payload
}

func TestACompleteEventOrMessageNeverWaits(t *testing.T) {
	set, event := mask.New(secret), "data: "+secret+" sk-01\n\n"
	available := func(wire string, header ...string) string {
		got, err := io.ReadAll(respond(t, set, &pieces{[][]byte{[]byte(wire)}, errWaiting}, header...))
		require.ErrorIs(t, err, errWaiting)
		return string(got)
	}
	assert.Equal(t, masked(event, secret), available(event))
	assert.Equal(t, "no line end ", available("no line end sk-01"), "only a possible start of the secret waits")
	for _, compressor := range compressors {
		for _, finish := range []func(flusher) error{flusher.Flush, flusher.Close} {
			var wire strings.Builder
			w := compressor.open(&wire)
			_, _ = io.WriteString(w, event)
			require.NoError(t, finish(w))
			assert.Equal(t, masked(event, secret), available(wire.String(), "Content-Encoding", compressor.encoding))
		}
	}
	messages := message(0, secret) + message(0, "") + message(0, "ends in sk")
	assert.Equal(t, masked(messages, secret), available(messages, "Content-Type", "application/grpc+proto"))
}

func TestWhatCannotBeSearchedIsRefused(t *testing.T) {
	set := mask.New(secret)
	for _, encoding := range []string{"br", "zstd", "gzip, gzip", "compress"} {
		r := &http.Response{Header: http.Header{"Content-Encoding": {encoding}}, ContentLength: 9, Body: io.NopCloser(strings.NewReader("123456789"))}
		require.ErrorIs(t, set.Prepare(nil, nil).Response(r), mask.ErrUnreadable, encoding)
	}
	for _, body := range []io.Reader{
		respond(t, set, strings.NewReader(message(1, secret)), "Content-Type", "application/grpc"),
		respond(t, set, strings.NewReader("not gzip: "+secret), "Content-Encoding", "gzip"),
		set.WebSocket(strings.NewReader("\xc1\x0d" + secret)),
		set.Reader(io.MultiReader(strings.NewReader(secret[:9]), iotest.ErrReader(io.ErrUnexpectedEOF))),
	} {
		got, err := io.ReadAll(body)
		require.Error(t, err)
		assert.Empty(t, got)
	}
}

func TestTheRequestOffersNoCompression(t *testing.T) {
	header := http.Header{"Accept-Encoding": {"br, zstd"}, "Sec-Websocket-Extensions": {"permessage-deflate"}, "Range": {"items=0-9"}, "Accept": {"*/*"}}
	var changed []string
	mask.New(secret).Prepare(header, func(name string) { changed = append(changed, name) })
	assert.Equal(t, http.Header{"Accept-Encoding": {"identity"}, "Range": {"items=0-9"}, "Accept": {"*/*"}}, header)
	assert.Subset(t, changed, []string{"Accept-Encoding", "Sec-Websocket-Extensions"})
}

func TestCommonSpellingsAreHidden(t *testing.T) {
	const awkward = `a/b+c&"d"=`
	basic := base64.StdEncoding.EncodeToString([]byte("user:" + awkward))
	other := base64.StdEncoding.EncodeToString([]byte("user:literal"))
	set := mask.New(mask.Credentials([]string{awkward}, http.Header{"A": {"basic " + basic}, "B": {"Basic " + other}})...)
	quoted, err := json.Marshal(awkward)
	require.NoError(t, err)
	for _, text := range []string{awkward, basic, url.QueryEscape(basic), url.QueryEscape(awkward), string(quoted[1 : len(quoted)-1]), `a/b+c&\"d\"=`, `a/b\u002Bc&"d"=`, "a/b%2Bc%26%22d%22%3D"} {
		assert.Equal(t, "<"+strings.Repeat("*", len(text))+">", set.String("<"+text+">"), text)
	}
	assert.Equal(t, other, set.String(other))

	header := http.Header{"X-Echo": {"a", "Bearer " + secret}, "X-Sk-0123456789": {"1"}}
	mask.New(secret).Header(header)
	assert.Equal(t, http.Header{"X-Echo": {"a", "Bearer " + stars}}, header)
}

func TestTheKeyInsideASecretIsHiddenAlone(t *testing.T) {
	basic := func(plain string) string { return base64.StdEncoding.EncodeToString([]byte(plain)) }
	for value, sent := range map[string]string{
		"Bearer " + secret:                         "Bearer " + secret,
		"me@example.com:" + secret:                 "Basic " + basic("me@example.com:"+secret),
		basic("me@example.com:" + secret):          "Basic " + basic("me@example.com:"+secret),
		"Basic " + basic("me@example.com:"+secret): "Basic " + basic("me@example.com:"+secret),
		secret + ":":                               "Basic " + basic(secret+":"),
		secret + "==":                              "Bearer " + secret + "==",
	} {
		set := mask.New(mask.Credentials([]string{value}, http.Header{"Authorization": {sent}})...)
		assert.Equal(t, "Bearer me@example.com has no key "+stars, set.String("Bearer me@example.com has no key "+secret), value)
	}
}

func TestSizeCoversASecretWithManySpellings(t *testing.T) {
	value := strings.Repeat(`<<<<<"/+`, 1<<10)
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	set := mask.New(value)
	runtime.GC()
	runtime.GC() // empties the pool of package json
	runtime.ReadMemStats(&after)
	runtime.KeepAlive(set)
	assert.GreaterOrEqual(t, int64(mask.Size(value)), int64(after.HeapAlloc)-int64(before.HeapAlloc))
}

// A server that masks its own content is the reference.
func TestEveryRangeIsThatOfTheMaskedContent(t *testing.T) {
	content := "some text, " + secret + " and " + secret + secret[:5]
	serve := func(content string, header http.Header) http.Response {
		w := httptest.NewRecorder()
		http.ServeContent(w, &http.Request{Method: http.MethodGet, Header: header}, "a.txt", time.Time{}, strings.NewReader(content))
		return http.Response{StatusCode: w.Code, Header: w.Header(), ContentLength: int64(w.Body.Len()), Body: io.NopCloser(w.Body)}
	}
	var ranges []string
	for first := range len(content) + 20 {
		ranges = append(ranges, fmt.Sprintf("bytes=%d-", first), fmt.Sprintf("bytes=-%d", first+1), fmt.Sprintf("bytes=%d-%d", first, first), fmt.Sprintf("bytes=%d-%d", first, first+7))
	}
	for _, asked := range ranges {
		want, header := serve(masked(content, secret), http.Header{"Range": {asked}}), http.Header{"Range": {asked}}
		x := mask.New(secret).Prepare(header, func(string) {})
		got := serve(content, header)
		require.NoError(t, x.Response(&got))
		require.Equal(t, want.StatusCode, got.StatusCode, asked)
		require.Equal(t, want.Header.Get("Content-Range"), got.Header.Get("Content-Range"), asked)
		if wanted, _ := io.ReadAll(want.Body); want.StatusCode == http.StatusPartialContent {
			require.NoError(t, iotest.TestReader(got.Body, wanted), asked)
			require.Equal(t, want.Header.Get("Content-Length"), got.Header.Get("Content-Length"), asked)
		}
	}
	for _, asked := range []string{"bytes=11-15,16-30", "bytes =11-15", "BYTES=+11-15", "bytes=15-11", "bytes=0-99999999999999999999"} {
		header := http.Header{"Range": {asked}}
		mask.New(secret).Prepare(header, func(string) {})
		assert.Empty(t, header, asked)
	}
}

func appendFrame(frames []byte, first byte, payload []byte) []byte {
	if len(payload) < 126 {
		return append(append(frames, first, byte(len(payload))), payload...)
	}
	return append(binary.BigEndian.AppendUint64(append(frames, first, 127), uint64(len(payload))), payload...)
}

// readMessages joins fragments, and returns each message after its opcode.
func readMessages(frames []byte) (messages []string) {
	var partial []byte
	for len(frames) > 0 {
		first, length, start := frames[0], int(frames[1]), 2
		if length == 126 {
			length, start = int(binary.BigEndian.Uint16(frames[2:])), 4
		}
		payload := frames[start : start+length]
		frames = frames[start+length:]
		if first&0x08 != 0 {
			messages = append(messages, string(rune(first&0x0f))+string(payload))
			continue
		}
		if first&0x0f != 0 {
			partial = append(partial, first&0x0f)
		}
		if partial = append(partial, payload...); first&0x80 != 0 {
			messages, partial = append(messages, string(partial)), nil
		}
	}
	return messages
}

func TestWebSocketMessagesAreMaskedAcrossFragments(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 2))
		text, secrets := generate(random)
		if seed%30 == 0 {
			text = strings.Repeat(text, 500)
		}
		parts := split(random, []byte(text))
		if seed%60 == 0 {
			parts = [][]byte{[]byte(text)}
		}
		frames := appendFrame(nil, 0x02, nil)
		for _, part := range parts {
			frames = appendFrame(frames, 0x00, part)
		}
		frames = appendFrame(appendFrame(frames, 0x89, []byte(secrets[0])), 0x80, nil)
		frames = appendFrame(frames, 0x81, []byte("ends in a"))

		got, err := io.ReadAll(mask.New(secrets...).WebSocket(&pieces{split(random, frames), errWaiting}))
		require.ErrorIs(t, err, errWaiting)
		require.Equal(t, []string{"\x09" + masked(secrets[0], secrets...), "\x02" + masked(text, secrets...), "\x01ends in a"}, readMessages(got), seed)
	}
}

func BenchmarkReader(b *testing.B) {
	text := bytes.Repeat([]byte(`{"text": "an ordinary response has some of the secret's first letters"}`), 1<<10)
	set := mask.New(secret)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		_, _ = io.Copy(io.Discard, set.Reader(bytes.NewReader(text)))
	}
}
