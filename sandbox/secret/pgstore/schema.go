package pgstore

import (
	"context"
	"database/sql"

	"github.com/e2bnet/e2bnet/internal/postgres"
)

// Users' text is bytea, which can hold NUL and ignores encoding. A team is indexed
// by its hash, because an index entry has a size limit.
const version1 = `CREATE TABLE e2bnet_secrets (
    id       bytea  PRIMARY KEY,
    team     bytea  NOT NULL,
    name     bytea  NOT NULL,
    revision bigint NOT NULL,
    record   bytea  NOT NULL -- JSON in UTF-8, with the value sealed
);
CREATE UNIQUE INDEX e2bnet_secrets_by_name ON e2bnet_secrets (sha256(team), name);`

func schema() postgres.Schema {
	return postgres.Schema{Table: "e2bnet_secrets", Steps: []string{version1}}
}

// Migrate brings the store's tables up to date, in one transaction. Replicas
// may call it at the same time. It refuses a schema from a later version.
func Migrate(ctx context.Context, db *sql.DB) error { return schema().Migrate(ctx, db) }

// Migrations returns the SQL scripts of Migrate, oldest first, for a host with
// its own migration tool. Later versions only append scripts.
func Migrations() []string { return schema().Scripts() }
