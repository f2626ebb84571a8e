package main

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/network"
)

type platform struct {
	db     database
	tokens tokens
	// boot starts a machine. Here there is nothing to start.
	boot     func(vm)
	fence    apikey.Fence   // glue
	tokenKey network.Secret // glue
}

func newPlatform(adminToken string) *platform {
	return &platform{db: database{rows: map[string]vm{}}, tokens: newTokens(adminToken), boot: func(vm) {}}
}

// vm is the platform's own record.
type vm struct {
	ID, Owner, Image string
	Labels           map[string]string
	Started, Expires time.Time
	Revision         int64
	Network          network.Config // glue
	machine          *machine
}

// machine represents a running VM.
type machine struct {
	latch    network.Latch                  // glue
	firewall atomic.Pointer[network.Policy] // glue
}

func (p *platform) start(_ context.Context, m vm) error {
	if err := m.enforce(); err != nil { // glue
		return err // glue
	} // glue
	p.boot(m)
	p.db.insert(m)
	return nil
}

func (p *platform) stop(_ context.Context, m vm) error {
	p.db.delete(m.ID)
	return nil
}

func (p *platform) expire(context.Context) error {
	p.db.remove(func(m vm) bool { return time.Now().After(m.Expires) })
	return nil
}

var errOldRevision = errors.New("the row has changed since it was loaded")

// database represents a table with optimistic locking.
type database struct {
	mu   sync.Mutex
	rows map[string]vm
	// beforeSave, if set, lets a test stage a race.
	beforeSave func()
}

func (db *database) insert(m vm) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.rows[m.ID] = m
}

func (db *database) load(id, owner string) (vm, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if m, ok := db.rows[id]; ok && m.Owner == owner {
		return m, nil
	}
	return vm{}, errNoVM
}

func (db *database) save(m *vm) error {
	if db.beforeSave != nil {
		db.beforeSave()
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if latest, ok := db.rows[m.ID]; !ok || latest.Revision != m.Revision {
		return errOldRevision
	}
	m.Revision++
	db.rows[m.ID] = *m
	return nil
}

func (db *database) delete(id string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	delete(db.rows, id)
}

func (db *database) remove(where func(vm) bool) {
	db.mu.Lock()
	defer db.mu.Unlock()
	maps.DeleteFunc(db.rows, func(_ string, m vm) bool { return where(m) })
}
