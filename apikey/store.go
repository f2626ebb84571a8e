package apikey

import (
	"context"
	"slices"
	"sync"
)

// Store keeps keys. It should keep each Key's whole JSON, so that the fields of
// later versions survive, and be safe for concurrent use. Package apikeytest
// checks an implementation.
//
// For a record whose JSON it cannot decode, a Store reports a Key with only ID and
// Team, and Format if the JSON still shows it. Get and GetByHash return that Key
// with an error that wraps ErrUnreadable. List includes it, and returns no error.
type Store interface {
	// Create adds a key. It returns ErrExists if the ID or the Hash is taken.
	Create(ctx context.Context, key Key) error
	// Get returns ErrNotFound only if the key definitely does not exist. It must
	// not use a cache, because the Fence relies on its result.
	Get(ctx context.Context, id string) (Key, error)
	// GetByHash is like Get, but finds the key by its Hash.
	GetByHash(ctx context.Context, hash string) (Key, error)
	// Delete removes a key, or returns ErrNotFound.
	Delete(ctx context.Context, id string) error
	// List returns a team's keys, in any order.
	List(ctx context.Context, team string) ([]Key, error)
	// Update reads a key as Get does, calls change on a copy, and stores and returns
	// the result. It is atomic: it loses no concurrent update, and never restores a
	// deleted key. To achieve that, it may call change again with a newer copy.
	//
	// If change returns an error, Update stores nothing and returns that error.
	// change never alters ID, Team or Hash, and never calls the Store.
	Update(ctx context.Context, id string, change func(*Key) error) (Key, error)
}

// NewMemoryStore returns an empty Store that lasts as long as the process.
func NewMemoryStore() Store {
	return &memoryStore{byID: map[string]*Key{}, byHash: map[string]*Key{}, byTeam: map[string][]*Key{}}
}

type memoryStore struct {
	mu           sync.RWMutex
	byID, byHash map[string]*Key
	byTeam       map[string][]*Key
}

func (m *memoryStore) Create(_ context.Context, key Key) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byID[key.ID] != nil || m.byHash[key.Hash] != nil {
		return ErrExists
	}
	m.byID[key.ID], m.byHash[key.Hash] = &key, &key
	m.byTeam[key.Team] = append(m.byTeam[key.Team], &key)
	return nil
}

func (m *memoryStore) Get(_ context.Context, id string) (Key, error) { return m.find(m.byID, id) }

func (m *memoryStore) GetByHash(_ context.Context, hash string) (Key, error) {
	return m.find(m.byHash, hash)
}

func (m *memoryStore) find(index map[string]*Key, value string) (Key, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if key := index[value]; key != nil {
		return *key, nil
	}
	return Key{}, ErrNotFound
}

func (m *memoryStore) Update(_ context.Context, id string, change func(*Key) error) (Key, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	stored := m.byID[id]
	if stored == nil {
		return Key{}, ErrNotFound
	}
	key := *stored
	if err := change(&key); err != nil {
		return Key{}, err
	}
	*stored = key
	return key, nil
}

func (m *memoryStore) Delete(_ context.Context, id string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := m.byID[id]
	if key == nil {
		return ErrNotFound
	}
	delete(m.byID, id)
	delete(m.byHash, key.Hash)
	m.byTeam[key.Team] = slices.DeleteFunc(m.byTeam[key.Team], func(k *Key) bool { return k == key })
	if len(m.byTeam[key.Team]) == 0 {
		delete(m.byTeam, key.Team)
	}
	return nil
}

func (m *memoryStore) List(_ context.Context, team string) ([]Key, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	keys := make([]Key, len(m.byTeam[team]))
	for i, key := range m.byTeam[team] {
		keys[i] = *key
	}
	return keys, nil
}
