package connlog

import (
	"cmp"
	"container/list"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

const (
	// bytesPerRow is the length of a key at which a row counts once more.
	bytesPerRow = 256
	// earlyShare is the part of a table, one in so many, for the first rows of a class.
	earlyShare = 8
)

// table holds the rows of one sandbox, in groups. A full table evicts the least
// recently seen row of its largest group. A scan therefore evicts its own rows.
type table struct {
	maxSize, size int
	records       map[string]*record // by key
	groups        map[class]*group
	dropped       counter
	events        uint64 // orders the rows, since the clock can repeat or go back
	key           []byte // a reused buffer
}

// class says which group a row belongs to.
type class struct {
	outcome  Outcome
	protocol network.Protocol // dns, http or, for all others, empty
	named    bool
	// early marks the first rows of their kind, which so survive a later scan of the same kind.
	early bool
}

type group struct {
	size    int
	records list.List // of *record, the most recently seen first
}

type record struct {
	key                 string
	count               counter
	sent, received      counter // bytes
	firstSeen, lastSeen time.Time
	lastEvent           uint64
	group               *group
	element             *list.Element
}

func (r *record) size() int { return 1 + len(r.key)/bytesPerRow }

// counter also knows how many of its events have not been drained.
type counter struct{ total, pending uint64 }

func (c *counter) add(n uint64) { c.total, c.pending = c.total+n, c.pending+n }

// drain returns a counter whose total is what has not been drained before.
func (c *counter) drain() (drained counter) {
	drained.total, c.pending = c.pending, 0
	return drained
}

func newTable(maxSize int) *table {
	return &table{maxSize: maxSize, records: map[string]*record{}, groups: map[class]*group{}}
}

func (t *table) add(row *Row) *record {
	now := time.Now()
	t.key = appendKey(t.key[:0], row)
	r := t.touch(t.key, row, now, now)
	r.count.add(1)
	t.trim()
	return r
}

// restore adds nothing for Drain to return, since an earlier process may have drained it.
func (t *table) restore(log Log) {
	t.dropped.total += log.Dropped
	for _, row := range slices.Backward(log.Entries) {
		r := t.touch(savedKey(&row), &row, row.FirstSeen, row.LastSeen)
		r.count.total += row.Count
		r.sent.total += row.BytesSent
		r.received.total += row.BytesReceived
		t.trim()
	}
}

// touch makes a row the most recently seen, and adds it if it is new.
func (t *table) touch(key []byte, row *Row, firstSeen, lastSeen time.Time) *record {
	r := t.records[string(key)]
	if r == nil {
		r = &record{key: string(key), firstSeen: firstSeen, group: t.groupFor(row)}
		r.element = r.group.records.PushFront(r)
		t.records[r.key] = r
		r.group.size += r.size()
		t.size += r.size()
	}
	t.events++
	r.lastSeen, r.lastEvent = lastSeen, t.events
	r.group.records.MoveToFront(r.element)
	return r
}

func (t *table) trim() {
	for t.size > t.maxSize {
		t.evict()
	}
}

func (t *table) groupFor(row *Row) *group {
	c := class{outcome: row.Outcome, named: row.Host != "", early: true}
	if row.Protocol == network.ProtocolDNS || row.Protocol == ProtocolHTTP {
		c.protocol = row.Protocol
	}
	if early := t.groups[c]; early != nil && early.size >= t.maxSize/earlyShare {
		c.early = false
	}
	if t.groups[c] == nil {
		t.groups[c] = &group{}
	}
	return t.groups[c]
}

func (t *table) evict() {
	var largest *group
	for _, g := range t.groups {
		if largest == nil || g.size > largest.size {
			largest = g
		}
	}
	r := largest.records.Remove(largest.records.Back()).(*record)
	delete(t.records, r.key)
	largest.size -= r.size()
	t.size -= r.size()
	t.dropped.total += r.count.total
	t.dropped.pending += r.count.pending
}

// snapshot is a copy of a table. The totals are the counts to report.
type snapshot struct {
	records []record
	dropped uint64
}

func (t *table) all() snapshot {
	s := snapshot{make([]record, 0, len(t.records)), t.dropped.total}
	for _, r := range t.records {
		s.records = append(s.records, *r)
	}
	return s
}

func (t *table) drain() snapshot {
	s := snapshot{dropped: t.dropped.drain().total}
	for _, r := range t.records {
		if r.count.pending > 0 || r.sent.pending > 0 || r.received.pending > 0 {
			changed := *r
			changed.count, changed.sent, changed.received = r.count.drain(), r.sent.drain(), r.received.drain()
			s.records = append(s.records, changed)
		}
	}
	return s
}

func (s snapshot) log() Log {
	slices.SortFunc(s.records, func(a, b record) int { return cmp.Compare(b.lastEvent, a.lastEvent) })
	log := Log{Entries: slices.Grow([]Row(nil), len(s.records)), Dropped: s.dropped}
	for _, r := range s.records {
		row := parseKey(r.key)
		row.Count, row.FirstSeen, row.LastSeen = r.count.total, r.firstSeen.UTC(), r.lastSeen.UTC()
		row.BytesSent, row.BytesReceived = r.sent.total, r.received.total
		log.Entries = append(log.Entries, row)
	}
	return log
}
