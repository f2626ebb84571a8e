package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
)

// session sends statements in a way that is safe behind a pooler.
//
// A pooler in transaction mode may give a client another server connection
// between any two round trips that are not in one transaction. lib/pq sends a
// statement and its arguments in two round trips, so one client's arguments could
// run another client's statement. A session therefore is either a transaction, or
// uses a mode of pgx that cannot mix up statements.
type session struct {
	conn interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
		QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	}
	pgxMode any // nil for other drivers
}

func (s session) exec(ctx context.Context, statement string, args ...any) (sql.Result, error) {
	return s.conn.ExecContext(ctx, statement, s.withMode(args)...)
}

func (s session) query(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return s.conn.QueryContext(ctx, query, s.withMode(args)...)
}

func (s session) queryRow(ctx context.Context, query string, args ...any) *sql.Row {
	return s.conn.QueryRowContext(ctx, query, s.withMode(args)...)
}

func (s session) withMode(args []any) []any {
	if s.pgxMode == nil {
		return args
	}
	return append([]any{s.pgxMode}, args...)
}

// inTransaction runs work in one transaction, and commits it if work returns nil.
func inTransaction(ctx context.Context, db *sql.DB, pgxMode any, work func(context.Context, session) error) error {
	// At a stricter level, a replica that waited for the migration lock would not
	// see the changes of the replica before it.
	tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err = work(ctx, session{tx, pgxMode}); isPreparedStatementError(err) {
		return fmt.Errorf("%w; the driver's prepared statements do not work through this connection pooler; with pgx, add default_query_exec_mode=exec to the connection string", err)
	} else if err != nil {
		return err
	}
	return tx.Commit()
}

// checkPreparedStatements looks for a driver that keeps named prepared statements
// behind a pooler that does not support them, so that the program fails at
// startup and not later. A busy pooler can pass this check by chance.
func checkPreparedStatements(ctx context.Context, db *sql.DB) error {
	var named bool
	probe := func(ctx context.Context, s session) error {
		return s.queryRow(ctx, "SELECT EXISTS (SELECT FROM pg_catalog.pg_prepared_statements WHERE statement = current_query())").Scan(&named)
	}
	if err := inTransaction(ctx, db, nil, probe); err != nil || !named {
		return err
	}
	// If the pooler now picks another server connection, the statement is missing.
	if err := inTransaction(ctx, db, nil, probe); err != nil {
		return err
	}
	// If it always picks the same one, a new client finds the name already in use.
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // discards conn
	return inTransaction(ctx, db, nil, probe)
}

// isPreparedStatementError reports whether a statement did not run because its
// name was unknown to the server, or was already in use.
func isPreparedStatementError(err error) bool {
	state := sqlState(err)
	return state == "26000" || state == "42P05"
}

func isSerializationFailure(err error) bool { return sqlState(err) == "40001" }

func sqlState(err error) string {
	var coded interface{ SQLState() string } // the errors of both pgx and lib/pq
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}
