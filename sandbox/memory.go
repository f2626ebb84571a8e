package sandbox

import (
	"container/heap"
	"context"
	"iter"
	"slices"
	"strconv"
	"sync"
	"time"
)

// NewMemoryStore returns an empty Store that lasts as long as the process.
func NewMemoryStore() Store {
	return &memoryStore{byID: map[string]*memoryEntry{}, byOwner: map[string]timeline{}}
}

type memoryStore struct {
	mu      sync.RWMutex
	writes  int64
	byID    map[string]*memoryEntry
	byOwner map[string]timeline
	all     timeline
	due     dueHeap
}

type memoryEntry struct {
	// record is replaced and never changed, so it can be copied outside the lock.
	record   *Sandbox
	dueIndex int // in the dueHeap
}

func (m *memoryStore) Create(_ context.Context, sb Sandbox) (string, error) {
	sb = sb.Clone()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byID[sb.ID] != nil {
		return "", ErrExists
	}
	sb.Version = m.nextVersion()
	entry := &memoryEntry{record: &sb}
	m.byID[sb.ID] = entry
	m.byOwner[sb.Owner] = m.byOwner[sb.Owner].with(entry)
	m.all = m.all.with(entry)
	heap.Push(&m.due, entry)
	return sb.Version, nil
}

func (m *memoryStore) Get(_ context.Context, id string) (Sandbox, error) {
	m.mu.RLock()
	entry := m.byID[id]
	if entry == nil {
		m.mu.RUnlock()
		return Sandbox{}, ErrNotFound
	}
	record := entry.record
	m.mu.RUnlock()
	return record.Clone(), nil
}

func (m *memoryStore) Update(_ context.Context, sb Sandbox) (string, error) {
	sb = sb.Clone()
	m.mu.Lock()
	defer m.mu.Unlock()
	entry := m.byID[sb.ID]
	if entry == nil {
		return "", ErrNotFound
	}
	if entry.record.Version != sb.Version {
		return "", ErrConflict
	}
	sb.Owner, sb.StartedAt = entry.record.Owner, entry.record.StartedAt // the indexes rely on them
	sb.Version = m.nextVersion()
	entry.record = &sb
	heap.Fix(&m.due, entry.dueIndex)
	return sb.Version, nil
}

func (m *memoryStore) Delete(_ context.Context, id string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry := m.byID[id]
	if entry == nil {
		return nil
	}
	owner := entry.record.Owner
	delete(m.byID, id)
	if m.byOwner[owner] = m.byOwner[owner].without(entry); len(m.byOwner[owner]) == 0 {
		delete(m.byOwner, owner)
	}
	m.all = m.all.without(entry)
	heap.Remove(&m.due, entry.dueIndex)
	return nil
}

func (m *memoryStore) nextVersion() string {
	m.writes++
	return strconv.FormatInt(m.writes, 10)
}

func (m *memoryStore) List(_ context.Context, s Scan) iter.Seq2[Sandbox, error] {
	return func(yield func(Sandbox, error) bool) {
		for s, more := s, true; more; {
			var batch []*Sandbox
			batch, more = m.nextBatch(s)
			for _, record := range batch {
				if !yield(record.Clone(), nil) {
					return
				}
				s.After = record.Cursor()
			}
		}
	}
}

func (m *memoryStore) nextBatch(s Scan) (batch []*Sandbox, more bool) {
	const size = 128
	m.mu.RLock()
	defer m.mu.RUnlock()
	if !s.DueBy.IsZero() {
		return m.due.appendDue(nil, 0, s.DueBy), false
	}
	line := m.all
	if s.Owner != "" {
		line = m.byOwner[s.Owner]
	}
	i, step := len(line)-1, -1
	if s.OldestFirst {
		i, step = 0, 1
	}
	if !s.After.IsZero() {
		var found bool
		if i, found = line.search(s.After); found || !s.OldestFirst {
			i += step
		}
	}
	for ; 0 <= i && i < len(line) && len(batch) < size; i += step {
		batch = append(batch, line[i].record)
	}
	return batch, len(batch) == size
}

// timeline is entries from oldest to newest.
type timeline []*memoryEntry

func (t timeline) search(c Cursor) (int, bool) {
	return slices.BinarySearchFunc(t, c, func(e *memoryEntry, c Cursor) int {
		return Cursor{StartedAt: e.record.StartedAt, ID: e.record.ID}.Compare(c)
	})
}

func (t timeline) with(entry *memoryEntry) timeline {
	if len(t) == 0 || t[len(t)-1].record.StartedAt.Before(entry.record.StartedAt) {
		return append(t, entry)
	}
	i, _ := t.search(entry.record.Cursor())
	return slices.Insert(t, i, entry)
}

func (t timeline) without(entry *memoryEntry) timeline {
	i, _ := t.search(entry.record.Cursor())
	return slices.Delete(t, i, i+1)
}

// dueHeap has the entry that is due first at its root, and those never due last.
type dueHeap []*memoryEntry

func (h dueHeap) Len() int { return len(h) }

func (h dueHeap) Less(i, j int) bool {
	a, b := h[i].record.DueAt, h[j].record.DueAt
	return !a.IsZero() && (b.IsZero() || a.Before(b))
}

func (h dueHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].dueIndex, h[j].dueIndex = i, j
}

func (h *dueHeap) Push(x any) {
	entry := x.(*memoryEntry)
	entry.dueIndex = len(*h)
	*h = append(*h, entry)
}

func (h *dueHeap) Pop() any {
	last := len(*h) - 1
	entry := (*h)[last]
	*h = slices.Delete(*h, last, last+1)
	return entry
}

// appendDue visits only the due entries below node, and their children.
func (h dueHeap) appendDue(due []*Sandbox, node int, by time.Time) []*Sandbox {
	if node >= len(h) || !h[node].record.dueBy(by) {
		return due
	}
	due = append(due, h[node].record)
	return h.appendDue(h.appendDue(due, 2*node+1, by), 2*node+2, by)
}

func (sb *Sandbox) dueBy(t time.Time) bool { return !sb.DueAt.IsZero() && !sb.DueAt.After(t) }
