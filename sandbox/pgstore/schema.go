package pgstore

import (
	"context"
	"database/sql"

	"github.com/e2bnet/e2bnet/internal/postgres"
)

// Users' text is bytea, which can hold NUL and ignores encoding and collation. An
// owner is indexed by its hash, because an index entry has a size limit.
const version1 = `CREATE TABLE e2bnet_sandboxes (
    id         bytea PRIMARY KEY,
    owner      bytea NOT NULL,
    started_at bigint NOT NULL, -- microseconds since 1970
    due_at     bigint,          -- likewise; NULL means never
    version    text NOT NULL,   -- random, and new with each write
    record     bytea NOT NULL   -- JSON in UTF-8
);
CREATE INDEX e2bnet_sandboxes_by_owner ON e2bnet_sandboxes (sha256(owner), started_at, id);
CREATE INDEX e2bnet_sandboxes_by_start ON e2bnet_sandboxes (started_at, id);
CREATE INDEX e2bnet_sandboxes_by_due ON e2bnet_sandboxes (due_at, id) WHERE due_at IS NOT NULL;`

// The column holds Recovery.Stopped, so that counting an owner's sandboxes reads no
// JSON. Schema 1 has that in a suffix of the version.
const version2 = `ALTER TABLE e2bnet_sandboxes ADD COLUMN stopped boolean NOT NULL DEFAULT false;
UPDATE e2bnet_sandboxes SET stopped = true WHERE version LIKE '%.stopped';`

func schema() postgres.Schema {
	return postgres.Schema{Table: "e2bnet_sandboxes", Steps: []string{version1, version2}}
}

// Migrate brings the store's tables up to date, in one transaction. Replicas
// may call it at the same time. It refuses a schema from a later version.
func Migrate(ctx context.Context, db *sql.DB) error { return schema().Migrate(ctx, db) }

// Migrations returns the SQL scripts of Migrate, oldest first, for a host with
// its own migration tool. Later versions only append scripts.
func Migrations() []string { return schema().Scripts() }
