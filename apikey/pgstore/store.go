// Package pgstore keeps API keys in PostgreSQL, through the host's *sql.DB and
// with the host's choice of driver. It caches nothing, so a key deleted through
// one replica is refused by all replicas immediately.
//
// Call [Migrate], or run the scripts of [Migrations], and then [New]. The tables'
// names begin with "e2bnet_api_keys", and the connection's search_path decides
// their schema.
package pgstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/postgres"
	"github.com/e2bnet/e2bnet/internal/quote"
)

// An attempt fails only because another writer succeeded, so this many can write at once.
const maxUpdateAttempts = 100

// Options configures a store. The zero value is ready to use.
type Options struct {
	// Timeout limits each statement, including its wait for a connection, so that
	// a database that hangs causes an error. Zero means 5 seconds. The driver must
	// return when a context ends: pgx does, but lib/pq waits for the server.
	Timeout time.Duration
}

// New returns a Store that uses db, which must connect to the primary server,
// directly or through a pooler such as PgBouncer. The caller closes db. New fails
// unless the tables have this version's schema. Renaming a key and recording
// its last use need the UPDATE privilege.
func New(ctx context.Context, db *sql.DB, o Options) (apikey.Store, error) {
	checked, err := postgres.Open(ctx, db, schema(), o.Timeout)
	if err != nil {
		return nil, err
	}
	return store{checked}, nil
}

type store struct{ db postgres.DB }

func (s store) Create(ctx context.Context, key apikey.Key) error {
	record, err := encode(key)
	if err != nil {
		return err
	}
	created, err := s.db.Exec(ctx,
		"INSERT INTO e2bnet_api_keys (id, hash, team, record) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
		[]byte(key.ID), []byte(key.Hash), []byte(key.Team), record)
	if err == nil && !created {
		return apikey.ErrExists
	}
	return err
}

func (s store) Get(ctx context.Context, id string) (apikey.Key, error) {
	return only(s.find(ctx, "id = $1", id))
}

func (s store) GetByHash(ctx context.Context, hash string) (apikey.Key, error) {
	return only(s.find(ctx, "hash = $1", hash))
}

func (s store) List(ctx context.Context, team string) ([]apikey.Key, error) {
	rows, err := s.find(ctx, "sha256(team) = sha256($1)", team)
	if err != nil {
		return nil, err
	}
	keys := make([]apikey.Key, len(rows))
	for i := range rows {
		keys[i], _ = rows[i].decode() // a damaged key is listed, so that its team can delete it
	}
	return keys, nil
}

// Update compares and swaps the whole record, so it holds no lock between statements.
func (s store) Update(ctx context.Context, id string, change func(*apikey.Key) error) (apikey.Key, error) {
	for range maxUpdateAttempts {
		rows, err := s.find(ctx, "id = $1", id)
		key, err := only(rows, err)
		if err != nil {
			return key, err
		}
		if err := change(&key); err != nil {
			return apikey.Key{}, err
		}
		record, err := encode(key)
		if err != nil {
			return apikey.Key{}, err
		}
		swapped, err := s.db.Exec(ctx, "UPDATE e2bnet_api_keys SET record = $3 WHERE id = $1 AND record = $2", []byte(id), rows[0].record, record)
		if err != nil {
			return apikey.Key{}, err
		}
		if swapped {
			return key, nil
		}
	}
	return apikey.Key{}, fmt.Errorf("pgstore: update API key %s: too many concurrent updates", quote.Short(id))
}

func (s store) Delete(ctx context.Context, id string) error {
	deleted, err := s.db.Exec(ctx, "DELETE FROM e2bnet_api_keys WHERE id = $1", []byte(id))
	if err == nil && !deleted {
		return apikey.ErrNotFound
	}
	return err
}

func encode(key apikey.Key) ([]byte, error) {
	record, err := jsonscan.Marshal(key)
	if err != nil {
		return nil, fmt.Errorf("pgstore: encode API key %s: %w", quote.Short(key.ID), err)
	}
	return record, nil
}

type row struct{ id, hash, team, record []byte }

func (r *row) columns() []any { return []any{&r.id, &r.hash, &r.team, &r.record} }

func (s store) find(ctx context.Context, condition, value string) ([]row, error) {
	return postgres.Query(ctx, s.db, (*row).columns, "SELECT id, hash, team, record FROM e2bnet_api_keys WHERE "+condition, []byte(value))
}

// decode returns what the columns show, even if the record is unreadable.
func (r *row) decode() (key apikey.Key, err error) {
	if json.Unmarshal(r.record, &key) != nil || key.Hash != string(r.hash) {
		key = apikey.Key{Format: postgres.FormatOf(r.record)}
		err = fmt.Errorf("pgstore: decode API key %s: %w", quote.Short(string(r.id)), apikey.ErrUnreadable)
	}
	// From the columns, because JSON changes bytes that are not UTF-8, which
	// could turn one team into another.
	key.ID, key.Team = string(r.id), string(r.team)
	return key, err
}

func only(rows []row, err error) (apikey.Key, error) {
	switch {
	case err != nil:
		return apikey.Key{}, err
	case len(rows) == 0:
		return apikey.Key{}, apikey.ErrNotFound
	}
	return rows[0].decode()
}
