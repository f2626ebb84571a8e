package e2bhttp

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	// listBufferBytes is how much of a list is held in memory, plus one item.
	listBufferBytes = 256 << 10
	// maxUnreadableIDBytes keeps the header within what proxies accept.
	maxUnreadableIDBytes = 1024
)

// listV1 is the deprecated list: every running sandbox, with no pages.
func (h *Handler) listV1(x *exchange) error {
	query, _, err := parseListQuery(x.r.URL.RawQuery)
	if err != nil {
		return err
	}
	query.Owner, query.States = x.caller.Owner, []sandbox.State{sandbox.Running}
	list := listWriter{x: x}
	for sb, err := range h.sandboxes.List(x.r.Context(), query) {
		if errors.Is(err, sandbox.ErrUnreadable) {
			list.missing.add(sb.ID, err)
		} else if err != nil || list.stream(&sb) != nil {
			return h.finishList(&list, err)
		}
	}
	return h.finishList(&list, nil)
}

// listV2 has to read the whole page before it can send the headers. It holds the
// start of the page, and reads again whatever did not fit in the buffer.
func (h *Handler) listV2(x *exchange) error {
	query, limit, err := parseListQuery(x.r.URL.RawQuery)
	if err != nil {
		return err
	}
	query.Owner = x.caller.Owner
	list := listWriter{x: x}
	p, err := h.readPage(&list, query, limit)
	if err != nil {
		return err
	}
	if p.more {
		x.w.Header().Set("X-Next-Token", formatCursor(p.last))
	}
	if selectsRunning(query) {
		total, known := p.running, true
		if p.more || !query.After.IsZero() {
			total, known = h.countRunning(x.r.Context(), query)
		}
		if known {
			x.w.Header().Set("X-Total-Running", strconv.Itoa(total))
		}
	}
	return h.finishList(&list, h.streamOverflow(&list, query, p))
}

// page is what one reading of a page found.
type page struct {
	size, running int
	last          sandbox.Cursor
	more          bool
	// overflow has the IDs of the items after lastBuffered.
	overflow     map[string]bool
	lastBuffered sandbox.Cursor
}

func (h *Handler) readPage(list *listWriter, query sandbox.Query, limit int) (page, error) {
	p, missing := page{overflow: map[string]bool{}}, unreadable{}
	for sb, err := range h.sandboxes.List(list.x.r.Context(), query) {
		switch {
		case errors.Is(err, sandbox.ErrUnreadable):
			missing.add(sb.ID, err)
			continue
		case err != nil:
			return p, err
		case p.size == limit: // the next page reports the unreadable records after p.last
			p.more = true
			return p, nil
		case list.full():
			p.overflow[sb.ID] = true
		default:
			p.lastBuffered = sb.Cursor()
			if err := list.add(&sb); err != nil {
				return p, err
			}
		}
		p.size, p.last, list.missing = p.size+1, sb.Cursor(), missing
		if sb.State == sandbox.Running {
			p.running++
		}
	}
	list.missing = missing
	return p, nil
}

// streamOverflow sends the items of p that are not in the buffer and still match.
func (h *Handler) streamOverflow(list *listWriter, query sandbox.Query, p page) error {
	if len(p.overflow) == 0 || list.flush() != nil {
		return nil
	}
	query.After = p.lastBuffered
	for sb, err := range h.sandboxes.List(list.x.r.Context(), query) {
		if err != nil && (p.overflow[sb.ID] || !errors.Is(err, sandbox.ErrUnreadable)) {
			return err
		}
		if p.overflow[sb.ID] && list.stream(&sb) != nil {
			break
		}
		if order := sb.Cursor().Compare(p.last); sb.ID != "" && (order == 0 || (order > 0) == query.OldestFirst) {
			break
		}
	}
	return nil
}

// finishList ends a list. readErr is the error that stopped the reading, if any.
func (h *Handler) finishList(list *listWriter, readErr error) error {
	x := list.x
	if list.missing.count > 0 {
		h.logger().WarnContext(x.r.Context(), "a list omits unreadable records", "count", list.missing.count, "err", list.missing.cause.Error())
	}
	switch err := errors.Join(readErr, list.encodeErr); {
	case err == nil:
		list.close()
	case !x.begun():
		return err
	default:
		x.abort()
		if x.r.Context().Err() == nil {
			h.logger().ErrorContext(x.r.Context(), "a list failed after its response began", "err", err.Error())
		}
	}
	return nil
}

// listWriter sends a JSON array in parts.
type listWriter struct {
	x       *exchange
	missing unreadable

	buffer    bytes.Buffer
	hasItems  bool
	encodeErr error
	writeErr  error // the client is gone
}

func (l *listWriter) full() bool { return l.buffer.Len() >= listBufferBytes }

// add puts an item in the buffer.
func (l *listWriter) add(sb *sandbox.Sandbox) error {
	separator := byte('[')
	if l.hasItems {
		separator = ','
	}
	l.buffer.WriteByte(separator)
	if err := wire.Encode(&l.buffer, newListItem(sb)); err != nil {
		l.encodeErr = fmt.Errorf("encode the response: %w", err)
		return l.encodeErr
	}
	l.buffer.Truncate(l.buffer.Len() - len("\n"))
	l.hasItems = true
	return nil
}

// stream adds an item, and sends the buffer if it is full.
func (l *listWriter) stream(sb *sandbox.Sandbox) error {
	if err := l.add(sb); err != nil || !l.full() {
		return err
	}
	return l.flush()
}

func (l *listWriter) flush() error {
	if !l.x.begun() {
		l.missing.report(l.x.w.Header(), "")
		l.x.begin(http.StatusOK)
	}
	if l.writeErr == nil {
		l.writeErr = l.x.write(l.buffer.Bytes())
	}
	l.buffer.Reset()
	return l.writeErr
}

func (l *listWriter) close() {
	if l.x.begun() { // more may have been found since the headers were sent
		l.missing.report(l.x.w.Header(), http.TrailerPrefix)
	}
	if !l.hasItems {
		l.buffer.WriteByte('[')
	}
	l.buffer.WriteString("]\n")
	_ = l.flush()
}

// unreadable describes the records that a list omits.
type unreadable struct {
	count int
	ids   string
	cause error // of the latest
}

func (u *unreadable) add(id string, cause error) {
	u.count, u.cause = u.count+1, cause
	if id = url.QueryEscape(id); id != "" && len(u.ids)+len(id) < maxUnreadableIDBytes {
		u.ids = strings.TrimPrefix(u.ids+","+id, ",")
	}
}

func (u *unreadable) report(header http.Header, prefix string) {
	if u.count == 0 {
		return
	}
	header.Set(prefix+wire.UnreadableCountHeader, strconv.Itoa(u.count))
	header.Set(prefix+wire.UnreadableIDsHeader, u.ids)
	if prefix == "" {
		exposeHeaders(header, wire.UnreadableCountHeader, wire.UnreadableIDsHeader)
	}
}
