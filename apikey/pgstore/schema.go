package pgstore

import (
	"context"
	"database/sql"

	"github.com/e2bnet/e2bnet/internal/postgres"
)

// Users' text is bytea, which can hold NUL and ignores encoding. A team is indexed
// by its hash, because an index entry has a size limit.
const version1 = `CREATE TABLE e2bnet_api_keys (
    id     bytea PRIMARY KEY,
    hash   bytea NOT NULL UNIQUE, -- the token's SHA-256, as hex digits
    team   bytea NOT NULL,
    record bytea NOT NULL         -- JSON in UTF-8
);
CREATE INDEX e2bnet_api_keys_by_team ON e2bnet_api_keys (sha256(team));`

func schema() postgres.Schema {
	return postgres.Schema{Table: "e2bnet_api_keys", Steps: []string{version1}}
}

// Migrate brings the store's tables up to date, in one transaction. Replicas
// may call it at the same time. It refuses a schema from a later version.
func Migrate(ctx context.Context, db *sql.DB) error { return schema().Migrate(ctx, db) }

// Migrations returns the SQL scripts of Migrate, oldest first, for a host with
// its own migration tool. Later versions only append scripts.
func Migrations() []string { return schema().Scripts() }
