// Package postgres holds what the PostgreSQL stores share: statements with a
// time limit, and migrations. It uses only database/sql, and passes only
// strings, bytes and integers, so that any driver will do.
package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

const defaultTimeout = 5 * time.Second

var errNoDB = errors.New("pgstore: the *sql.DB is nil; open one with a PostgreSQL driver")

// DB runs single statements, each in a transaction of its own.
type DB struct {
	db      *sql.DB
	timeout time.Duration
}

// Open checks its arguments, and that the database has exactly this schema.
func Open(ctx context.Context, db *sql.DB, schema Schema, timeout time.Duration) (DB, error) {
	if db == nil {
		return DB{}, errNoDB
	}
	if timeout < 0 {
		return DB{}, fmt.Errorf("pgstore: Options.Timeout is %v; give a positive one, or zero for the default", timeout)
	}
	d := DB{db: db, timeout: cmp.Or(timeout, defaultTimeout)}
	if err := d.run(ctx, func(ctx context.Context) error { return schema.check(ctx, db) }); err != nil {
		return DB{}, fmt.Errorf("pgstore: %w", err)
	}
	return d, nil
}

// Exec runs a statement and reports whether it changed a row.
func (d DB) Exec(ctx context.Context, statement string, args ...any) (changed bool, err error) {
	err = d.run(ctx, func(ctx context.Context) error {
		result, err := d.db.ExecContext(ctx, statement, args...)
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
// while it works through them. Columns says where in a Row each column goes.
func Query[Row any](ctx context.Context, d DB, columns func(*Row) []any, query string, args ...any) ([]Row, error) {
	var found []Row
	err := d.run(ctx, func(ctx context.Context) error {
		rows, err := d.db.QueryContext(ctx, query, args...)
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

// run limits the time of a statement, and repeats one that was rolled back only
// because the host's default isolation is stricter than READ COMMITTED.
func (d DB) run(ctx context.Context, statement func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	for {
		switch err := statement(limited); {
		case err == nil:
			return nil
		case ctx.Err() != nil: // drivers report this in ways of their own
			return fmt.Errorf("waiting for PostgreSQL: %w", ctx.Err())
		case limited.Err() != nil:
			return fmt.Errorf("no answer from PostgreSQL within %v: %w", d.timeout, limited.Err())
		case !isSerializationFailure(err):
			return err
		}
	}
}

func isSerializationFailure(err error) bool {
	var coded interface{ SQLState() string } // pgx and lib/pq agree on this
	return errors.As(err, &coded) && coded.SQLState() == "40001"
}
