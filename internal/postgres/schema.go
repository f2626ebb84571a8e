package postgres

import (
	"context"
	"database/sql"
	"fmt"
)

// migrationLock is the key of an advisory lock: "e2bnet" in ASCII.
const migrationLock = 0x6532626e6574

// Schema is the history of one store's table.
type Schema struct {
	// Table is the table's name. The versions that have been applied to it are
	// in a second table, whose name ends in "_migrations".
	Table string
	// Steps are SQL scripts. Step i makes version i+1, and once released it
	// never changes.
	Steps []string
}

func (s Schema) ledger() string { return s.Table + "_migrations" }

// Scripts returns the Steps, each followed by the SQL that records it, so that
// it makes no difference who runs them.
func (s Schema) Scripts() []string {
	scripts := make([]string, len(s.Steps))
	for i, step := range s.Steps {
		if i == 0 {
			step = fmt.Sprintf("CREATE TABLE %s (version integer PRIMARY KEY);\n%s", s.ledger(), step)
		}
		scripts[i] = fmt.Sprintf("%s\nINSERT INTO %s (version) VALUES (%d);\n", step, s.ledger(), i+1)
	}
	return scripts
}

// Migrate runs the scripts that the database lacks, all or none.
func (s Schema) Migrate(ctx context.Context, db *sql.DB) error {
	if db == nil {
		return errNoDB
	}
	if err := s.migrate(ctx, db); err != nil {
		return fmt.Errorf("pgstore: migrate %s: %w", s.Table, err)
	}
	return nil
}

func (s Schema) migrate(ctx context.Context, db *sql.DB) error {
	// At a stricter level, a replica that had waited for the lock would not see
	// the work of the one before it.
	tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock($1)", int64(migrationLock)); err != nil {
		return err
	}
	version, err := s.version(ctx, tx)
	if err != nil {
		return err
	}
	for i, script := range s.Scripts()[version:] {
		if _, err := tx.ExecContext(ctx, script); err != nil {
			return fmt.Errorf("version %d: %w", version+i+1, err)
		}
	}
	return tx.Commit()
}

func (s Schema) check(ctx context.Context, db *sql.DB) error {
	version, err := s.version(ctx, db)
	if err == nil && version < len(s.Steps) {
		return fmt.Errorf("the schema of %s is at version %d, and this program needs %d; call Migrate, or run the scripts of Migrations",
			s.Table, version, len(s.Steps))
	}
	return err
}

type querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// version returns 0 for an empty database, and refuses one from the future.
func (s Schema) version(ctx context.Context, q querier) (int, error) {
	// Not to_regclass, whose cache can miss a table made during this transaction.
	const hasTable = `SELECT EXISTS (SELECT FROM pg_catalog.pg_tables
		WHERE tablename = $1 AND schemaname = ANY (current_schemas(false)))`
	var exists bool
	var version int
	err := q.QueryRowContext(ctx, hasTable, s.ledger()).Scan(&exists)
	if err == nil && exists {
		err = q.QueryRowContext(ctx, "SELECT greatest(max(version), 0) FROM "+s.ledger()).Scan(&version)
	}
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", s.ledger(), err)
	}
	if version > len(s.Steps) {
		return 0, fmt.Errorf("the schema of %s is at version %d, and this program knows up to %d; upgrade the program",
			s.Table, version, len(s.Steps))
	}
	return version, nil
}
