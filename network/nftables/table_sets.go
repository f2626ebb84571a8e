package nftables

import (
	"cmp"
	"context"
	"slices"
	"sync"
)

// chunkSize is the most simple elements that one update adds in a transaction. A
// netlink attribute could hold about 700, but other updates would wait longer.
const chunkSize = 64

// A loadedSet is a set that plans use, or are about to use.
type loadedSet struct {
	set
	users int // guarded by table.mu

	// To use the fields below, hold table.traffic exclusively, or shared with mu.
	mu     sync.Mutex
	exists bool
	filled int // how many of the elements the kernel has
}

func (s *loadedSet) isFull() bool { return s.filled == len(s.elements) }

// nextChunk returns the commands that add the next elements, and how many they add.
func (s *loadedSet) nextChunk() (commands []command, added int) {
	if !s.exists {
		commands = append(commands, command{verb: addSet, set: s.set})
	}
	chunk := s.set
	n, _ := fitting(s.elements[s.filled:], chunkSize)
	chunk.elements = s.elements[s.filled:][:max(n, 1)]
	return append(commands, command{verb: addElements, set: chunk}), len(chunk.elements)
}

// retain keeps sets from being deleted, until they are released. It returns
// those that fit in one chunk together, and the rest.
func (t *table) retain(sets []set) (small, large []*loadedSet) {
	t.mu.Lock()
	defer t.mu.Unlock()
	room := chunkSize
	for _, s := range sets {
		loaded := t.sets[s.name]
		if loaded == nil {
			loaded = &loadedSet{set: s}
			t.sets[s.name] = loaded
		}
		loaded.users++
		if n, cost := fitting(s.elements, room); n == len(s.elements) {
			small, room = append(small, loaded), room-cost
		} else {
			large = append(large, loaded)
		}
	}
	return small, large
}

func (t *table) fillLarge(ctx context.Context, sets []*loadedSet) error {
	for _, s := range sets {
		for full := false; !full; {
			err := t.traffic.hold(ctx, exclusive, func() error {
				if !s.isFull() {
					commands, added := s.nextChunk()
					if err := t.transact(commands); err != nil {
						return err
					}
					s.exists, s.filled = true, s.filled+added
				}
				full = s.isFull()
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// lockIf locks the sets that meet a condition, and returns them. It locks in the
// order of their names, so that two callers cannot deadlock.
func lockIf(sets []*loadedSet, condition func(*loadedSet) bool) (locked []*loadedSet) {
	slices.SortFunc(sets, func(a, b *loadedSet) int { return cmp.Compare(a.name, b.name) })
	for _, s := range sets {
		s.mu.Lock()
		if condition(s) {
			locked = append(locked, s)
		} else {
			s.mu.Unlock()
		}
	}
	return locked
}

func (t *table) fillSmall(sets []*loadedSet) error {
	sets = lockIf(sets, func(s *loadedSet) bool { return !s.isFull() })
	var commands []command
	for _, s := range sets {
		more, _ := s.nextChunk()
		commands = append(commands, more...)
	}
	err := t.transact(commands)
	for _, s := range sets {
		if err == nil {
			s.exists, s.filled = true, len(s.elements)
		}
		s.mu.Unlock()
	}
	return err
}

// release deletes the sets that have no user left. A set that cannot be deleted
// does no harm, and goes when the table is next replaced.
func (t *table) release(sets []set) {
	var unused []*loadedSet
	t.mu.Lock()
	for _, s := range sets {
		loaded := t.sets[s.name]
		if loaded.users--; loaded.users == 0 {
			unused = append(unused, loaded)
		}
	}
	t.mu.Unlock()

	isUnused := func(s *loadedSet) bool { return s.users == 0 && t.sets[s.name] == s }
	unused = lockIf(unused, func(s *loadedSet) bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		return isUnused(s)
	})
	var commands []command
	for _, s := range unused {
		if s.exists {
			commands = append(commands, command{verb: deleteSet, set: s.set})
		}
	}
	err := t.transact(commands)

	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range unused {
		if err == nil {
			s.exists, s.filled = false, 0
			if isUnused(s) {
				delete(t.sets, s.name)
			}
		}
		s.mu.Unlock()
	}
}
