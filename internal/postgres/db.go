// Package postgres holds what the PostgreSQL stores share: migrations, and
// statements that have a time limit and are safe behind a connection pooler. It
// imports no driver, and passes only strings, bytes and integers as arguments.
package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

const defaultTimeout = 5 * time.Second

var errNoDB = errors.New("pgstore: the *sql.DB is nil; open one with a PostgreSQL driver")

// DB runs single statements, each in a transaction of its own.
type DB struct {
	db      *sql.DB
	timeout time.Duration
	pgx     pgxModes
	// cacheFailed is set once a statement in the mode pgx.cached has failed, as
	// happens if a pooler is added while the program runs.
	cacheFailed *atomic.Bool
}

// Open checks its arguments, and that the database has exactly this schema.
func Open(ctx context.Context, db *sql.DB, schema Schema, timeout time.Duration) (DB, error) {
	if db == nil {
		return DB{}, errNoDB
	}
	if timeout < 0 {
		return DB{}, fmt.Errorf("pgstore: Options.Timeout is %v; give a positive one, or zero for the default", timeout)
	}
	d := DB{db: db, timeout: cmp.Or(timeout, defaultTimeout), cacheFailed: new(atomic.Bool)}
	err := d.withTimeout(ctx, func(ctx context.Context) (err error) {
		if d.pgx, err = detectPgx(ctx, db); err == nil && d.pgx.stateless == nil {
			return checkPreparedStatements(ctx, db)
		}
		return err
	})
	if err == nil {
		err = d.run(ctx, schema.check)
	}
	if err != nil {
		return DB{}, fmt.Errorf("pgstore: %w", err)
	}
	return d, nil
}

// Exec runs a statement and reports whether it changed a row.
func (d DB) Exec(ctx context.Context, statement string, args ...any) (changed bool, err error) {
	err = d.run(ctx, func(ctx context.Context, s session) error {
		result, err := s.exec(ctx, statement, args...)
		if err != nil {
			return err
		}
		n, err := result.RowsAffected()
		changed = n > 0
		return err
	})
	return changed, err
}

// Query returns all the rows of a query, so that the caller holds no connection
// while it processes them. Columns returns the fields of a Row, in column order.
func Query[Row any](ctx context.Context, d DB, columns func(*Row) []any, query string, args ...any) ([]Row, error) {
	var found []Row
	err := d.run(ctx, func(ctx context.Context, s session) error {
		rows, err := s.query(ctx, query, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		var row Row
		into := columns(&row)
		for found = nil; rows.Next(); found = append(found, row) {
			if err := rows.Scan(into...); err != nil {
				return err
			}
		}
		return rows.Err()
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// run calls work with a session, within the time limit.
func (d DB) run(ctx context.Context, work func(context.Context, session) error) error {
	return d.withTimeout(ctx, func(ctx context.Context) error {
		if d.pgx.stateless == nil {
			return inTransaction(ctx, d.db, nil, work)
		}
		if d.pgx.cached != nil && !d.cacheFailed.Load() {
			if err := work(ctx, session{d.db, d.pgx.cached}); !isPreparedStatementError(err) {
				return err
			}
			d.cacheFailed.Store(true)
		}
		return work(ctx, session{d.db, d.pgx.stateless})
	})
}

// withTimeout limits the time of attempt. It repeats an attempt that was rolled
// back only because the default isolation level is stricter than READ COMMITTED.
func (d DB) withTimeout(ctx context.Context, attempt func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	for {
		switch err := attempt(limited); {
		case err == nil:
			return nil
		case ctx.Err() != nil: // each driver reports this differently
			return fmt.Errorf("waiting for PostgreSQL: %w", ctx.Err())
		case limited.Err() != nil:
			return fmt.Errorf("no response from PostgreSQL within %v: %w", d.timeout, limited.Err())
		case !isSerializationFailure(err):
			return err
		}
	}
}
