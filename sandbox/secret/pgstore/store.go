// Package pgstore keeps sealed secrets in PostgreSQL, through the host's *sql.DB
// and with the host's choice of driver.
//
// Call [Migrate], or run the scripts of [Migrations], and then [New]. The tables'
// names begin with "e2bnet_secrets", and the connection's search_path decides
// their schema.
package pgstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/postgres"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// Options configures a store. The zero value is ready to use.
type Options struct {
	// Timeout limits each statement, including its wait for a connection, so that
	// a database that hangs causes an error. Zero means 5 seconds. The driver must
	// return when a context ends: pgx does, but lib/pq waits for the server.
	Timeout time.Duration
}

// New returns a Store that uses db, which must connect to the primary server,
// directly or through a pooler such as PgBouncer. The caller closes db. New fails
// unless the tables have this version's schema.
func New(ctx context.Context, db *sql.DB, o Options) (secret.Store, error) {
	checked, err := postgres.Open(ctx, db, schema(), o.Timeout)
	if err != nil {
		return nil, err
	}
	return store{checked}, nil
}

type store struct{ db postgres.DB }

const (
	ofTeam     = "sha256(team) = sha256($1)"
	byIDOrName = ofTeam + " AND (id = $2 OR name = $2)"
)

func (s store) Create(ctx context.Context, r secret.Record) error {
	return s.write(ctx, r, secret.ErrExists,
		"INSERT INTO e2bnet_secrets (team, id, name, revision, record) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING")
}

func (s store) Update(ctx context.Context, r secret.Record) error {
	return s.write(ctx, r, secret.ErrConflict,
		"UPDATE e2bnet_secrets SET revision = $4, record = $5 WHERE team = $1 AND id = $2 AND name = $3 AND revision + 1 = $4")
}

// write returns unchanged if the statement changes no row.
func (s store) write(ctx context.Context, r secret.Record, unchanged error, statement string) error {
	record, err := jsonscan.Marshal(r)
	if err != nil {
		return fmt.Errorf("pgstore: encode secret %s: %w", quote.Short(r.ID), err)
	}
	changed, err := s.db.Exec(ctx, statement, []byte(r.Team), []byte(r.ID), []byte(r.Name), r.Revision, record)
	if err == nil && !changed {
		return unchanged
	}
	return err
}

func (s store) Get(ctx context.Context, team, idOrName string) (secret.Record, error) {
	switch records, err := s.find(ctx, byIDOrName, []byte(team), []byte(idOrName)); {
	case err != nil:
		return secret.Record{}, err
	case len(records) == 0:
		return secret.Record{}, secret.ErrNotFound
	default:
		return records[0], nil
	}
}

func (s store) List(ctx context.Context, team string) ([]secret.Record, error) {
	return s.find(ctx, ofTeam, []byte(team))
}

func (s store) Delete(ctx context.Context, team, idOrName string) error {
	deleted, err := s.db.Exec(ctx, "DELETE FROM e2bnet_secrets WHERE "+byIDOrName, []byte(team), []byte(idOrName))
	if err == nil && !deleted {
		return secret.ErrNotFound
	}
	return err
}

func (s store) Teams(ctx context.Context) ([]string, error) {
	return postgres.Query(ctx, s.db, func(team *string) []any { return []any{team} }, "SELECT DISTINCT team FROM e2bnet_secrets")
}

type row struct {
	team, id, name, record []byte
	revision               int64
}

func (r *row) columns() []any { return []any{&r.team, &r.id, &r.name, &r.revision, &r.record} }

func (s store) find(ctx context.Context, condition string, args ...any) ([]secret.Record, error) {
	rows, err := postgres.Query(ctx, s.db, (*row).columns, "SELECT team, id, name, revision, record FROM e2bnet_secrets WHERE "+condition, args...)
	if err != nil {
		return nil, err
	}
	records := make([]secret.Record, len(rows))
	for i := range rows {
		records[i] = rows[i].decode()
	}
	return records, nil
}

// decode returns what the columns show, even if the JSON is damaged.
func (r *row) decode() (record secret.Record) {
	if json.Unmarshal(r.record, &record) != nil {
		record = secret.Record{Format: postgres.FormatOf(r.record)}
	}
	// From the columns, because JSON changes bytes that are not UTF-8, which
	// could turn one team into another.
	record.Team, record.ID, record.Name, record.Revision = string(r.team), string(r.id), string(r.name), r.revision
	return record
}
