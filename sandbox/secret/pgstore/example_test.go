package pgstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/secret"
	"github.com/e2bnet/e2bnet/sandbox/secret/pgstore"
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
	secrets, err := secret.NewService(secret.Options{Store: store, SealKeys: []network.Secret{network.NewSecret(os.Getenv("SEAL_KEY"))}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(secrets.List(ctx, "research"))
}

func ExampleMigrations() {
	fmt.Print(pgstore.Migrations()[0])
	// Output:
	// CREATE TABLE e2bnet_secrets_migrations (version integer PRIMARY KEY);
	// CREATE TABLE e2bnet_secrets (
	//     id       bytea  PRIMARY KEY,
	//     team     bytea  NOT NULL,
	//     name     bytea  NOT NULL,
	//     revision bigint NOT NULL,
	//     record   bytea  NOT NULL -- JSON in UTF-8, with the value sealed
	// );
	// CREATE UNIQUE INDEX e2bnet_secrets_by_name ON e2bnet_secrets (sha256(team), name);
	// INSERT INTO e2bnet_secrets_migrations (version) VALUES (1);
}
