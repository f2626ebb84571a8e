package network

import "sync"

// Latch keeps one sandbox's policies in order where they are enforced. Two
// updates are stored in order but may arrive reversed, and the older would then
// stay in force forever. The zero value is ready; do not copy it after use.
type Latch struct {
	mu      sync.Mutex
	inForce int64
}

// Do calls apply, one call at a time, unless a later generation is in force; it
// then returns nil. The generation in force is applied again, so that repeating
// an update repairs an enforcer. A failed apply puts nothing in force.
func (l *Latch) Do(generation int64, apply func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if generation < l.inForce {
		return nil
	}
	if err := apply(); err != nil {
		return err
	}
	l.inForce = generation
	return nil
}
