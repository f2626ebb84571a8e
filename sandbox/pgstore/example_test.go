package pgstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/pgstore"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// The program must also import a driver, here github.com/jackc/pgx/v5/stdlib.
func Example() {
	ctx := context.Background()
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	if err := pgstore.Migrate(ctx, db); err != nil {
		log.Fatal(err)
	}
	store, err := pgstore.New(ctx, db, pgstore.Options{})
	if err != nil {
		log.Fatal(err)
	}
	service, err := sandbox.NewService(sandbox.Options{
		Store: store, Runtime: &sandboxtest.Runtime{}, Profile: network.E2B(),
		SealKeys: []network.Secret{network.NewSecret(os.Getenv("SEAL_KEY"))},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(service.Reconcile(ctx))
}

func ExampleMigrations() {
	for i, script := range pgstore.Migrations() {
		fmt.Printf("-- version %d\n%s", i+1, script)
	}
	// Output:
	// -- version 1
	// CREATE TABLE e2bnet_sandboxes_migrations (version integer PRIMARY KEY);
	// CREATE TABLE e2bnet_sandboxes (
	//     id         bytea PRIMARY KEY,
	//     owner      bytea NOT NULL,
	//     started_at bigint NOT NULL, -- microseconds since 1970
	//     due_at     bigint,          -- likewise; NULL means never
	//     version    text NOT NULL,   -- random, and new with each write
	//     record     bytea NOT NULL   -- JSON in UTF-8
	// );
	// CREATE INDEX e2bnet_sandboxes_by_owner ON e2bnet_sandboxes (sha256(owner), started_at, id);
	// CREATE INDEX e2bnet_sandboxes_by_start ON e2bnet_sandboxes (started_at, id);
	// CREATE INDEX e2bnet_sandboxes_by_due ON e2bnet_sandboxes (due_at, id) WHERE due_at IS NOT NULL;
	// INSERT INTO e2bnet_sandboxes_migrations (version) VALUES (1);
	// -- version 2
	// ALTER TABLE e2bnet_sandboxes ADD COLUMN stopped boolean NOT NULL DEFAULT false;
	// UPDATE e2bnet_sandboxes SET stopped = true WHERE version LIKE '%.stopped';
	// INSERT INTO e2bnet_sandboxes_migrations (version) VALUES (2);
}
