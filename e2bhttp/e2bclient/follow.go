package e2bclient

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"mime"
	"net/http"
	"net/url"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	maxRowBytes = 64 << 10
	// maxSilence is well above the 15 seconds between a server's keep-alive comments.
	maxSilence = time.Minute
)

var (
	errStopped = errors.New("the caller has left the loop")
	errSilent  = errors.New("the server has sent nothing for a minute")
)

// FollowNetworkLog yields the rows of [Client.NetworkLog], oldest first, and then
// each new row. A row comes again when its counts change, at most once a second.
//
// If the stream breaks, FollowNetworkLog connects again, and every row comes again.
// The sequence ends when the sandbox is gone, or else after an error, such as
// that of ctx or of a deleted key.
func (c *Client) FollowNetworkLog(ctx context.Context, id string, outcome connlog.Outcome) iter.Seq2[connlog.Row, error] {
	return func(yield func(connlog.Row, error) bool) {
		for again := false; ; again = true {
			err := c.followOnce(ctx, logCall(id, outcome, url.Values{"follow": {"true"}}), yield)
			if errors.Is(err, errStopped) || again && errors.Is(err, sandbox.ErrNotFound) {
				return
			}
			if err == nil {
				err = sleep(ctx, minBackoff)
			}
			if err != nil {
				yield(connlog.Row{}, err)
				return
			}
		}
	}
}

// followOnce returns nil when a stream that had begun ends, breaks or falls silent.
func (c *Client) followOnce(ctx context.Context, x *call, yield func(connlog.Row, error) bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(maxSilence, func() { cancel(errSilent) })
	defer silence.Stop()
	x.header.Set("Accept", wire.EventStream)
	x.readStream = func(response *http.Response) error {
		if mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); mediaType != wire.EventStream {
			return fmt.Errorf("%w: the server does not stream its log; use NetworkLog", errors.ErrUnsupported)
		}
		return readRows(response.Body, silence, yield)
	}
	return c.do(ctx, x)
}

func readRows(stream io.Reader, silence *time.Timer, yield func(connlog.Row, error) bool) error {
	lines := bufio.NewReaderSize(stream, maxRowBytes)
	for {
		silence.Reset(maxSilence)
		line, err := lines.ReadSlice('\n')
		silence.Stop() // the caller may take its time
		if errors.Is(err, bufio.ErrBufferFull) {
			return fmt.Errorf("the stream has a line of more than %d bytes", maxRowBytes)
		} else if err != nil {
			return nil //nolint:nilerr // the next request tells why the stream ended
		}
		data, isRow := bytes.CutPrefix(line, []byte("data:"))
		if !isRow {
			continue
		}
		var row connlog.Row
		if json.Unmarshal(data, &row) != nil || row.Outcome == "" {
			return errors.New("the stream has an event that is not a row; check the API's URL")
		}
		if !yield(row, nil) {
			return errStopped
		}
	}
}
