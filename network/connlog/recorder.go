package connlog

import (
	"context"
	"iter"
	"maps"
	"sync"
)

const defaultMaxRows = 1024

// Recorder keeps the logs of one node's sandboxes in memory. The zero value is
// ready to use. It is safe for concurrent use, and starts no goroutine. A nil
// Recorder records nothing.
type Recorder struct {
	// MaxRows limits each sandbox's log. A row counts once more for each 256
	// bytes of its text, so a log takes less than 650 bytes times MaxRows. Zero
	// means 1,024. Set it before the first call.
	MaxRows int

	mu      sync.Mutex // recording never takes it
	writers map[string]*Writer
}

// Open returns the Writer of a sandbox's log, and creates the log if there is
// none. An enforcer calls Open when it attaches the sandbox, and keeps the
// Writer. After a pause, Open returns the same Writer.
func (r *Recorder) Open(sandboxID string) *Writer {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writers == nil {
		r.writers = map[string]*Writer{}
	}
	if r.writers[sandboxID] == nil {
		maxRows := r.MaxRows
		if maxRows <= 0 {
			maxRows = defaultMaxRows
		}
		r.writers[sandboxID] = &Writer{table: newTable(maxRows)}
	}
	return r.writers[sandboxID]
}

// Remove deletes a sandbox's log, and returns the events that [Recorder.Drain]
// has not yet returned. Call it when the sandbox is gone, after the enforcers
// have detached it. The sandbox's Writer ignores later events, so they cannot
// reach a new sandbox that has the same ID.
func (r *Recorder) Remove(sandboxID string) Log {
	if r == nil {
		return Log{}
	}
	r.mu.Lock()
	w := r.writers[sandboxID]
	delete(r.writers, sandboxID)
	r.mu.Unlock()
	return w.close()
}

// ReadLog returns a copy of a sandbox's log. It never fails.
func (r *Recorder) ReadLog(_ context.Context, sandboxID string) (Log, error) {
	if r == nil {
		return Log{}, nil
	}
	r.mu.Lock()
	w := r.writers[sandboxID]
	r.mu.Unlock()
	return w.copy((*table).all), nil
}

// Drain yields the ID of each sandbox that has had events since it was last
// drained, with a Log that counts only those events. Call it on a ticker to copy
// events to your own storage. It does not change what ReadLog returns.
//
// No lock is held while the loop's body runs. Events wait in their own sandbox's
// log, so a slow consumer delays no traffic, and a flood displaces no other
// sandbox's events.
func (r *Recorder) Drain() iter.Seq2[string, Log] {
	return func(yield func(string, Log) bool) {
		if r == nil {
			return
		}
		r.mu.Lock()
		writers := maps.Clone(r.writers)
		r.mu.Unlock()
		for id, w := range writers {
			if log := w.copy((*table).drain); (len(log.Entries) > 0 || log.Dropped > 0) && !yield(id, log) {
				return
			}
		}
	}
}
