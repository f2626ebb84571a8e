// Package pgstore keeps sandbox records in PostgreSQL, through the host's
// *sql.DB and with the host's choice of driver.
//
// Call [Migrate], or run the scripts of [Migrations], and then [New]. The tables'
// names begin with "e2bnet_sandboxes", and the connection's search_path decides
// their schema. The store does not encrypt, so set sandbox.Options.SealKeys.
package pgstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/postgres"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/sandbox"
)

// maxIDBytes keeps an ID well within what an index entry can hold.
const maxIDBytes = 2048

// Options configures a store. The zero value is ready to use.
type Options struct {
	// Timeout limits each statement, including its wait for a connection, so that
	// a database that hangs causes an error. Zero means 5 seconds. The driver must
	// return when a context ends: pgx does, but lib/pq waits for the server.
	Timeout time.Duration
}

// New returns a Store that uses db, which must connect to the primary server,
// directly or through a pooler such as PgBouncer. The caller closes db. New fails
// unless the tables have this version's schema. The Store accepts IDs of up to
// 2,048 bytes.
func New(ctx context.Context, db *sql.DB, o Options) (sandbox.Store, error) {
	checked, err := postgres.Open(ctx, db, schema(), o.Timeout)
	if err != nil {
		return nil, err
	}
	return store{checked}, nil
}

type store struct{ db postgres.DB }

func (s store) Create(ctx context.Context, sb sandbox.Sandbox) (string, error) {
	if len(sb.ID) > maxIDBytes {
		return "", fmt.Errorf("pgstore: the ID %s has %d bytes; give at most %d", quote.Short(sb.ID), len(sb.ID), maxIDBytes)
	}
	r, err := rowOf(&sb)
	if err != nil {
		return "", err
	}
	created, err := s.db.Exec(ctx,
		"INSERT INTO e2bnet_sandboxes ("+columns+", stopped) VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
		r.id, r.owner, r.startedAt, r.dueAt, r.version, r.record, sb.Recovery.Stopped)
	switch {
	case err != nil:
		return "", err
	case !created:
		return "", sandbox.ErrExists
	}
	return r.version, nil
}

func (s store) Get(ctx context.Context, id string) (sandbox.Sandbox, error) {
	r, err := s.find(ctx, id)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	return r.sandbox()
}

func (s store) find(ctx context.Context, id string) (*row, error) {
	rows, err := postgres.Query(ctx, s.db, (*row).columns, selectRows+"WHERE id = $1", []byte(id))
	switch {
	case err != nil:
		return nil, err
	case len(rows) == 0:
		return nil, sandbox.ErrNotFound
	}
	return &rows[0], nil
}

func (s store) Update(ctx context.Context, sb sandbox.Sandbox) (string, error) {
	r, err := rowOf(&sb)
	if err != nil {
		return "", err
	}
	updated, err := s.db.Exec(ctx,
		"UPDATE e2bnet_sandboxes SET due_at = $1, version = $2, record = $3, stopped = $4 WHERE id = $5 AND version = $6",
		r.dueAt, r.version, r.record, sb.Recovery.Stopped, r.id, sb.Version)
	switch {
	case err != nil:
		return "", err
	case updated:
		return r.version, nil
	}
	if _, err := s.find(ctx, sb.ID); err != nil {
		return "", err
	}
	return "", sandbox.ErrConflict
}

func (s store) Delete(ctx context.Context, id string) error {
	_, err := s.db.Exec(ctx, "DELETE FROM e2bnet_sandboxes WHERE id = $1", []byte(id))
	return err
}

const (
	columns    = "id, owner, started_at, due_at, version, record"
	selectRows = "SELECT " + columns + " FROM e2bnet_sandboxes "
)

type row struct {
	id, owner []byte
	startedAt int64
	dueAt     sql.NullInt64
	version   string
	record    []byte
}

func (r *row) columns() []any {
	return []any{&r.id, &r.owner, &r.startedAt, &r.dueAt, &r.version, &r.record}
}

// rowOf gives the row a new version. A counter would repeat itself after a
// restore or a failover that loses writes.
func rowOf(sb *sandbox.Sandbox) (row, error) {
	record, err := jsonscan.Marshal(sb)
	if err != nil {
		return row{}, fmt.Errorf("pgstore: encode sandbox %s: %w", quote.Short(sb.ID), err)
	}
	return row{
		id: []byte(sb.ID), owner: []byte(sb.Owner), startedAt: micros(sb.StartedAt),
		dueAt:   sql.NullInt64{Int64: micros(sb.DueAt), Valid: !sb.DueAt.IsZero()},
		version: rand.Text(), record: record,
	}, nil
}

// sandbox decodes the row. If that fails, it still returns what the columns say.
func (r *row) sandbox() (sb sandbox.Sandbox, err error) {
	if json.Unmarshal(r.record, &sb) != nil { // the cause may quote a secret
		sb = sandbox.Sandbox{Format: postgres.FormatOf(r.record)}
		err = fmt.Errorf("%w: the JSON of %s is damaged, or of a later format", sandbox.ErrUnreadable, quote.Short(string(r.id)))
	}
	// From the columns, because JSON changes bytes that are not UTF-8.
	sb.ID, sb.Owner, sb.Version = string(r.id), string(r.owner), r.version
	// Damage can also leave valid JSON, such as "{}".
	if micros(sb.StartedAt) != r.startedAt {
		sb.StartedAt = time.UnixMicro(r.startedAt).UTC()
	}
	if r.dueAt.Valid && micros(sb.DueAt) != r.dueAt.Int64 {
		sb.DueAt = time.UnixMicro(r.dueAt.Int64).UTC()
	}
	return sb, err
}
