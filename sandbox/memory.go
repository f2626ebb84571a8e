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
	return &memoryStore{byID: map[string]*memoryEntry{}, byOwner: map[string]timeline{}, stopped: map[string]int{}}
}

type memoryStore struct {
	mu      sync.RWMutex
	writes  int64
	byID    map[string]*memoryEntry
	byOwner map[string]timeline
	owners  []string       // the keys of byOwner, sorted
	stopped map[string]int // by owner, the records that only reserve an ID
	all     timeline
	due     dueHeap
}

type memoryEntry struct {
	record   *Sandbox // never changed, so it can be copied outside the lock
	dueIndex int      // in the dueHeap
}

func (m *memoryStore) Create(_ context.Context, sb Sandbox) (string, error) {
	record := new(Sandbox)
	*record = sb.Clone()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byID[sb.ID] != nil {
		return "", ErrExists
	}
	record.Version = m.nextVersion()
	entry := &memoryEntry{record: record}
	m.byID[sb.ID] = entry
	if len(m.byOwner[sb.Owner]) == 0 {
		i, _ := slices.BinarySearch(m.owners, sb.Owner)
		m.owners = slices.Insert(m.owners, i, sb.Owner)
	}
	m.countStopped(record, 1)
	m.byOwner[sb.Owner] = m.byOwner[sb.Owner].with(entry)
	m.all = m.all.with(entry)
	heap.Push(&m.due, entry)
	return record.Version, nil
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
	record := new(Sandbox)
	*record = sb.Clone()
	m.mu.Lock()
	defer m.mu.Unlock()
	entry := m.byID[sb.ID]
	if entry == nil {
		return "", ErrNotFound
	}
	if entry.record.Version != sb.Version {
		return "", ErrConflict
	}
	record.Owner, record.StartedAt = entry.record.Owner, entry.record.StartedAt // the indexes rely on them
	record.Version = m.nextVersion()
	m.countStopped(entry.record, -1)
	m.countStopped(record, 1)
	entry.record = record
	heap.Fix(&m.due, entry.dueIndex)
	return record.Version, nil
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
		i, _ := slices.BinarySearch(m.owners, owner)
		m.owners = slices.Delete(m.owners, i, i+1)
	}
	m.countStopped(entry.record, -1)
	m.all = m.all.without(entry)
	heap.Remove(&m.due, entry.dueIndex)
	return nil
}

func (m *memoryStore) countStopped(record *Sandbox, delta int) {
	if !record.Recovery.Stopped {
		return
	}
	if m.stopped[record.Owner] += delta; m.stopped[record.Owner] == 0 {
		delete(m.stopped, record.Owner)
	}
}

func (m *memoryStore) OwnsAtLeast(_ context.Context, owner string, n int) (bool, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return len(m.byOwner[owner])-m.stopped[owner] >= n, nil
}

func (m *memoryStore) Owners(_ context.Context, after string, limit int) ([]string, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	i, found := slices.BinarySearch(m.owners, after)
	if found {
		i++
	}
	return slices.Clone(m.owners[i:min(i+limit, len(m.owners))]), nil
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
