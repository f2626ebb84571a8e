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
	// Steps are SQL scripts. Step i creates version i+1. A released step never
	// changes.
	Steps []string
}

func (s Schema) versionTable() string { return s.Table + "_migrations" }

// Scripts returns the Steps, each followed by the SQL that records it, so that
// another migration tool can run them too.
func (s Schema) Scripts() []string {
	scripts := make([]string, len(s.Steps))
	for i, step := range s.Steps {
		if i == 0 {
			step = fmt.Sprintf("CREATE TABLE %s (version integer PRIMARY KEY);\n%s", s.versionTable(), step)
		}
		scripts[i] = fmt.Sprintf("%s\nINSERT INTO %s (version) VALUES (%d);\n", step, s.versionTable(), i+1)
	}
	return scripts
}

// Migrate runs the scripts that have not run yet, in one transaction.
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
	pgx, err := detectPgx(ctx, db)
	if err != nil {
		return err
	}
	return inTransaction(ctx, db, pgx.stateless, func(ctx context.Context, tx session) error {
		// A session-level lock would stay on a pooler's shared connection.
		if _, err := tx.exec(ctx, "SELECT pg_advisory_xact_lock($1)", int64(migrationLock)); err != nil {
			return err
		}
		version, err := s.version(ctx, tx)
		if err != nil {
			return err
		}
		for i, script := range s.Scripts()[version:] {
			if _, err := tx.exec(ctx, script); err != nil {
				return fmt.Errorf("version %d: %w", version+i+1, err)
			}
		}
		return nil
	})
}

func (s Schema) check(ctx context.Context, db session) error {
	version, err := s.version(ctx, db)
	if err == nil && version < len(s.Steps) {
		return fmt.Errorf("the schema of %s is at version %d, and this program needs %d; call Migrate, or run the scripts of Migrations",
			s.Table, version, len(s.Steps))
	}
	return err
}

// version returns 0 for an empty database, and an error for a newer schema.
func (s Schema) version(ctx context.Context, db session) (int, error) {
	// Not to_regclass, whose cache can miss a table made during this transaction.
	const hasTable = `SELECT EXISTS (SELECT FROM pg_catalog.pg_tables
		WHERE tablename = $1 AND schemaname = ANY (current_schemas(false)))`
	var exists bool
	var version int
	err := db.queryRow(ctx, hasTable, s.versionTable()).Scan(&exists)
	if err == nil && exists {
		err = db.queryRow(ctx, "SELECT greatest(max(version), 0) FROM "+s.versionTable()).Scan(&version)
	}
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", s.versionTable(), err)
	}
	if version > len(s.Steps) {
		return 0, fmt.Errorf("the schema of %s is at version %d, and this program knows up to %d; upgrade the program",
			s.Table, version, len(s.Steps))
	}
	return version, nil
}
