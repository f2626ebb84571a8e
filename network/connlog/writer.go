package connlog

import (
	"cmp"
	"strings"
	"sync"

	"github.com/e2bnet/e2bnet/network"
)

// Writer adds events to the log of one sandbox. It is safe for concurrent use,
// and shares no lock with other sandboxes. An event that matches an existing row
// does not allocate. A nil Writer records nothing.
type Writer struct {
	mu    sync.Mutex
	table *table // nil once the log is removed
}

// Record adds a decision on a connection, a flow, a DNS query or, if d has a
// Method, an HTTP request. An allowed request is recorded as its connection.
// d.Host should be in the form of [network.NormalizeHost].
func (w *Writer) Record(d network.Destination, decision network.Decision) {
	outcome := Denied
	if decision.Allowed {
		outcome, d.Method = Allowed, ""
	}
	w.add(&d, outcome, decision.Reason, decision.Entry)
}

// RecordFailure adds traffic that was allowed but did not reach d. Call it
// instead of Record. entry is the secret's name if the reason is about a secret,
// and otherwise the entry that allowed the traffic.
func (w *Writer) RecordFailure(d network.Destination, reason network.Reason, entry string) {
	w.add(&d, Failed, reason, entry)
}

// RecordDropped adds n events whose details the enforcer lost to [Log.Dropped].
func (w *Writer) RecordDropped(n uint64) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.table != nil {
		w.table.dropped.add(n)
	}
}

func (w *Writer) add(d *network.Destination, outcome Outcome, reason network.Reason, entry string) {
	if w == nil {
		return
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
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.table != nil {
		w.table.add(&row)
	}
}

// copy holds the lock only while take runs, and builds the rows afterward.
func (w *Writer) copy(take func(*table) snapshot) Log {
	if w == nil {
		return Log{}
	}
	var taken snapshot
	w.mu.Lock()
	if w.table != nil {
		taken = take(w.table)
	}
	w.mu.Unlock()
	return taken.log()
}

func (w *Writer) close() Log {
	return w.copy(func(t *table) snapshot {
		w.table = nil
		return t.drain()
	})
}
