package pgstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/apikey/pgstore"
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
	keys, err := apikey.NewService(apikey.Options{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	key, _, err := keys.Create(ctx, apikey.Spec{Team: "research", Name: "ci"})
	fmt.Println(key.ID, err)
}

func ExampleMigrations() {
	fmt.Print(pgstore.Migrations()[0])
	// Output:
	// CREATE TABLE e2bnet_api_keys_migrations (version integer PRIMARY KEY);
	// CREATE TABLE e2bnet_api_keys (
	//     id     bytea PRIMARY KEY,
	//     hash   bytea NOT NULL UNIQUE, -- the token's SHA-256, as hex digits
	//     team   bytea NOT NULL,
	//     record bytea NOT NULL         -- JSON in UTF-8
	// );
	// CREATE INDEX e2bnet_api_keys_by_team ON e2bnet_api_keys (sha256(team));
	// INSERT INTO e2bnet_api_keys_migrations (version) VALUES (1);
}
