// Pgserver serves E2B's API from PostgreSQL, over simulated sandboxes. Any number
// of replicas may share one database, if they share the admin key too.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	keystore "github.com/e2bnet/e2bnet/apikey/pgstore"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/pgstore"
	secretstore "github.com/e2bnet/e2bnet/sandbox/secret/pgstore"
)

const (
	// statementTimeout is how soon a database that hangs gives a 503.
	statementTimeout = 3 * time.Second
	startupTimeout   = 30 * time.Second
	connections      = 16

	exampleURL = "postgres://user@127.0.0.1:5432/dbname"
)

func main() {
	var flags serve.Flags
	var simulation serve.Simulation
	flags.Register()
	flags.RegisterCeiling()
	simulation.Register()
	flag.Lookup("admin-key").Usage = "the admin API `key`, the same on every replica (required; default: $E2BNET_ADMIN_KEY)"
	database := flag.String("database", "", "the `URL` of the database, such as "+exampleURL+" (required); a password may be in $PGPASSWORD")
	serve.Main("Serves E2B's API from PostgreSQL, over simulated sandboxes.", func(ctx context.Context) error {
		if strings.TrimSpace(flags.AdminKey) == "" {
			return errors.New("-admin-key is missing; give every replica the same long random one, because stored secrets are sealed with it")
		}
		db, err := connect(ctx, strings.TrimSpace(*database))
		if err != nil {
			return err
		}
		defer db.Close()
		server, err := serve.New(flags)
		if err != nil {
			return err
		}
		if err := addAPI(ctx, server, db, &simulation); err != nil {
			return err
		}
		server.Announce(serve.SimulationNotice)
		return server.Run(ctx)
	})
}

func connect(ctx context.Context, url string) (*sql.DB, error) {
	if url == "" {
		return nil, errors.New("-database is missing; give a URL such as " + exampleURL)
	}
	config, err := pgx.ParseConfig(url)
	if err != nil { // which may quote the password
		return nil, errors.New("-database is not valid; give a URL such as " + exampleURL + ", with any password percent-encoded")
	}
	db := stdlib.OpenDB(*config)
	// By default a burst opens connections without limit, and keeps only two.
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)

	ctx, cancel := context.WithTimeout(ctx, startupTimeout)
	defer cancel()
	if err := db.PingContext(ctx); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("-database: check that the server runs and has this user and database: %w", err)
	}
	return db, nil
}

func addAPI(ctx context.Context, server *serve.Server, db *sql.DB, simulation *serve.Simulation) error {
	ctx, cancel := context.WithTimeout(ctx, startupTimeout)
	defer cancel()
	if err := errors.Join(pgstore.Migrate(ctx, db), keystore.Migrate(ctx, db), secretstore.Migrate(ctx, db)); err != nil {
		return err
	}
	records, err := pgstore.New(ctx, db, pgstore.Options{Timeout: statementTimeout})
	if err != nil {
		return err
	}
	keys, err := keystore.New(ctx, db, keystore.Options{Timeout: statementTimeout})
	if err != nil {
		return err
	}
	server.SecretStore, err = secretstore.New(ctx, db, secretstore.Options{Timeout: statementTimeout})
	if err != nil {
		return err
	}

	// A real platform puts its own Runtime here, and a Profile of what that enforces.
	runtime, err := newTableRuntime(ctx, db, simulation.Boot)
	if err != nil {
		return err
	}
	server.DebugRuntime(runtime.guests)
	_, err = server.API(keys, simulation.Ownership, sandbox.Options{
		Store: records, Runtime: runtime, Profile: simulation.Profile(),
		Pauser: runtime, SupportsDiskOnly: true, SupportsAutoResume: true, Timeout: simulation.Timeout(),
		SealKeys: []network.Secret{server.DeriveKey("sealing")},
	})
	return err
}
