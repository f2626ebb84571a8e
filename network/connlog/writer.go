package connlog

import (
	"cmp"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/e2bnet/e2bnet/network"
)

// Writer adds events to the log of one sandbox. It is safe for concurrent use,
// and shares no lock with other sandboxes. An event that matches an existing row
// does not allocate. A nil Writer records nothing.
type Writer struct {
	mu    sync.Mutex
	table *table // nil once the log is removed

	nameOf atomic.Pointer[func(netip.Addr) string]
}

// Record adds a decision on a connection, a flow, a DNS query or, if d has a
// Method, an HTTP request. An allowed request is recorded as its connection.
// d.Host should be in the form of [network.NormalizeHost].
func (w *Writer) Record(d network.Destination, decision network.Decision) Meter {
	outcome := Denied
	if decision.Allowed {
		outcome, d.Method = Allowed, ""
	}
	return w.add(&d, outcome, decision.Reason, decision.Entry)
}

// Meter counts the bytes of a connection in the row that [Writer.Record] chose for
// it. It is safe for concurrent use. The zero value counts nothing.
type Meter struct {
	writer *Writer
	record *record
}

// Add counts bytes that the guest has sent and received.
func (m Meter) Add(sent, received uint64) {
	if m.record == nil {
		return
	}
	m.writer.mu.Lock()
	defer m.writer.mu.Unlock()
	m.record.sent.add(sent)
	m.record.received.add(received)
}

// UseLookups gives w a function that returns the name that the guest looked up to
// get an address, or "". A denied TCP connection on a port other than 80 and 443 is
// then recorded with that name, also if the enforcer that denied it knows no names.
func (w *Writer) UseLookups(nameOf func(netip.Addr) string) {
	if w != nil {
		w.nameOf.Store(&nameOf)
	}
}

// Restore adds the rows of a log that was saved before the node restarted. Call it
// before the sandbox has new events.
func (w *Writer) Restore(log Log) {
	w.update(func(t *table) { t.restore(log) })
}

// RecordFailure adds traffic that was allowed but did not reach d. Call it
// instead of Record. entry is the secret's name if the reason is about a secret,
// and otherwise the entry that allowed the traffic.
func (w *Writer) RecordFailure(d network.Destination, reason network.Reason, entry string) {
	w.add(&d, Failed, reason, entry)
}

// RecordDropped adds n events whose details the enforcer lost to [Log.Dropped].
func (w *Writer) RecordDropped(n uint64) {
	w.update(func(t *table) { t.dropped.add(n) })
}

// update calls change with the lock held, unless the log is removed.
func (w *Writer) update(change func(*table)) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.table != nil {
		change(w.table)
	}
}

func (w *Writer) add(d *network.Destination, outcome Outcome, reason network.Reason, entry string) (meter Meter) {
	if w == nil {
		return Meter{}
	}
	row := Row{
		Protocol: cmp.Or(d.Protocol, network.ProtocolTCP), Host: d.Host, IP: d.Addr.Addr().Unmap().WithZone(""), Port: d.Addr.Port(),
		Outcome: outcome, Reason: reason, Entry: entry,
	}
	if d.Method != "" {
		row.Protocol, row.Method, row.Path = ProtocolHTTP, d.Method, d.Path
		if query := strings.IndexAny(d.Path, "?#"); query >= 0 {
			row.Path = d.Path[:query]
		}
	}
	if nameOf := w.nameOf.Load(); nameOf != nil && lacksLookedUpName(&row) {
		row.Host = (*nameOf)(row.IP)
	}
	w.update(func(t *table) { meter = Meter{w, t.add(&row)} })
	return meter
}

func lacksLookedUpName(row *Row) bool {
	return row.Host == "" && row.Protocol == network.ProtocolTCP && row.Port != httpPort && row.Port != httpsPort && deniedByLists(*row)
}

// copy holds the lock only while take runs, and builds the rows afterward.
func (w *Writer) copy(take func(*table) snapshot) Log {
	var taken snapshot
	w.update(func(t *table) { taken = take(t) })
	return taken.log()
}

func (w *Writer) close() Log {
	return w.copy(func(t *table) snapshot {
		w.table = nil
		return t.drain()
	})
}
