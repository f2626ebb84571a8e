package secret

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// Store keeps records. It will never gain a method. Package secrettest checks an
// implementation.
//
// A Store must be safe for concurrent use, give up when a context ends, compare
// text exactly, and share no memory with its callers. It must not cache. It should
// keep each Record's whole JSON, so that the fields of later versions survive. For
// JSON that it cannot decode, it returns no error, and a Record with only Team, ID,
// Name and Revision, and Format if the JSON still shows it.
type Store interface {
	// Create adds a record. It returns ErrExists if the team has one with that Name.
	Create(ctx context.Context, r Record) error
	// Get returns the team's record that has this ID or Name. No name equals an ID.
	// It returns ErrNotFound only if the record definitely does not exist.
	Get(ctx context.Context, team, idOrName string) (Record, error)
	// Update atomically replaces the record that has r's Team, ID and Name, and the
	// Revision r.Revision-1. If there is no such record, it returns ErrConflict.
	Update(ctx context.Context, r Record) error
	// Delete removes the record that Get would return, or returns ErrNotFound.
	Delete(ctx context.Context, team, idOrName string) error
	// List returns all of a team's records, in any order.
	List(ctx context.Context, team string) ([]Record, error)
	// Teams returns each team that has a record once, in any order.
	Teams(ctx context.Context) ([]string, error)
}

// NewMemoryStore returns an empty Store that lasts as long as the process.
func NewMemoryStore() Store { return &memoryStore{teams: map[string]map[string]Record{}} }

type memoryStore struct {
	mu    sync.RWMutex
	teams map[string]map[string]Record // by team, then by name
}

func (m *memoryStore) find(team, idOrName string) (Record, error) {
	if r, ok := m.teams[team][idOrName]; ok {
		return r, nil
	}
	for _, r := range m.teams[team] {
		if r.ID == idOrName {
			return r, nil
		}
	}
	return Record{}, ErrNotFound
}

func (m *memoryStore) Create(_ context.Context, r Record) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, taken := m.teams[r.Team][r.Name]; taken {
		return ErrExists
	}
	if m.teams[r.Team] == nil {
		m.teams[r.Team] = map[string]Record{}
	}
	m.teams[r.Team][r.Name] = r.clone()
	return nil
}

func (m *memoryStore) Get(_ context.Context, team, idOrName string) (Record, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	r, err := m.find(team, idOrName)
	return r.clone(), err
}

func (m *memoryStore) Update(_ context.Context, r Record) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old, ok := m.teams[r.Team][r.Name]; !ok || old.ID != r.ID || old.Revision != r.Revision-1 {
		return ErrConflict
	}
	m.teams[r.Team][r.Name] = r.clone()
	return nil
}

func (m *memoryStore) Delete(_ context.Context, team, idOrName string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, err := m.find(team, idOrName)
	if err != nil {
		return err
	}
	if delete(m.teams[team], r.Name); len(m.teams[team]) == 0 {
		delete(m.teams, team)
	}
	return nil
}

func (m *memoryStore) List(_ context.Context, team string) ([]Record, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var records []Record
	for _, r := range m.teams[team] {
		records = append(records, r.clone())
	}
	return records, nil
}

func (m *memoryStore) Teams(context.Context) ([]string, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Keys(m.teams)), nil
}
