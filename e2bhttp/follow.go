package e2bhttp

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network/connlog"
)

const (
	// A follower polls, so that it works with any connlog.Reader on any replica.
	pollInterval = 500 * time.Millisecond
	// resendInterval is the least time between two events for one row.
	resendInterval = time.Second
	// A comment after this much silence keeps proxies from closing the stream.
	keepAliveInterval = 15 * time.Second
)

// follower sends one client a log as server-sent events.
type follower struct {
	x        *exchange
	outcome  connlog.Outcome // empty for all
	shutdown <-chan struct{}

	sent      map[connlog.Row]sentRow // by identityOf
	lastWrite time.Time
}

type sentRow struct {
	row connlog.Row
	at  time.Time
}

// stream ends at the first error of view or of the log. It does not report that
// error: a client that connects again gets it as an ordinary response.
func (f *follower) stream(v networkView, log connlog.Log, view func() (networkView, error)) error {
	if err := f.begin(); err != nil || f.x.r.Method == http.MethodHead {
		return err
	}
	defer f.x.limitWriteTime() // the server still has to write the end of the body
	ctx, poll := f.x.r.Context(), time.NewTicker(pollInterval)
	defer poll.Stop()
	for f.send(v.blameCeiling(f.news(log)).Entries) == nil {
		select {
		case <-poll.C:
		case <-ctx.Done():
			return nil
		case <-f.shutdown:
			return nil
		}
		var err error
		if log, err = v.readLog(ctx); err != nil {
			return nil
		}
		// After the read, so that no row is sent that is newer than the caller's right to it.
		if v, err = view(); err != nil {
			return nil
		}
	}
	return nil
}

func (f *follower) begin() error {
	header := f.x.w.Header()
	header.Set("Content-Type", wire.EventStream)
	header.Set("Cache-Control", "no-store")
	header.Set("X-Accel-Buffering", "no") // for nginx
	f.x.limitWriteTime()
	if err := http.NewResponseController(f.x.w).Flush(); errors.Is(err, http.ErrNotSupported) {
		return fmt.Errorf("a middleware's ResponseWriter %T cannot stream; give it an Unwrap method", f.x.w)
	}
	f.x.status, f.lastWrite = http.StatusOK, time.Now()
	return nil
}

// news returns the rows to send now, oldest first.
func (f *follower) news(log connlog.Log) (due connlog.Log) {
	now, sent := time.Now(), make(map[connlog.Row]sentRow, len(f.sent))
	for _, row := range slices.Backward(log.Entries) {
		if f.outcome != "" && row.Outcome != f.outcome {
			continue
		}
		identity := identityOf(row)
		last, known := f.sent[identity]
		if !known || hasChanged(last.row, row) && now.Sub(last.at) >= resendInterval {
			last, due.Entries = sentRow{row, now}, append(due.Entries, row)
		}
		sent[identity] = last
	}
	f.sent = sent
	return due
}

// send fails if the client is gone, or has stopped reading.
func (f *follower) send(rows []connlog.Row) error {
	var events bytes.Buffer
	for _, row := range rows {
		events.WriteString("data: ")
		if err := wire.Encode(&events, row); err != nil {
			return err
		}
		events.WriteByte('\n')
	}
	if len(rows) == 0 && time.Since(f.lastWrite) >= keepAliveInterval {
		events.WriteString(":\n\n")
	}
	// A server's WriteTimeout must not end the stream, and nor must a quiet log.
	defer f.x.setWriteDeadline(time.Time{})
	if events.Len() == 0 {
		return nil
	}
	f.lastWrite = time.Now()
	f.x.limitWriteTime()
	if err := f.x.write(events.Bytes()); err != nil {
		return err
	}
	return http.NewResponseController(f.x.w).Flush()
}

// identityOf returns row without the fields that change as it counts more events.
func identityOf(row connlog.Row) connlog.Row {
	row.Count, row.BytesSent, row.BytesReceived = 0, 0, 0
	row.FirstSeen, row.LastSeen = time.Time{}, time.Time{}
	return row
}

// hasChanged compares two rows that have the same identity.
func hasChanged(a, b connlog.Row) bool {
	return a.Count != b.Count || a.BytesSent != b.BytesSent || a.BytesReceived != b.BytesReceived || !a.LastSeen.Equal(b.LastSeen)
}
