//go:build unix

package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func (d deployment) runtime(t *testing.T) tableRuntime {
	t.Helper()
	runtime, err := newTableRuntime(t.Context(), d.db, new(serve.Simulation).Boot)
	require.NoError(t, err)
	return runtime
}

func TestTableRuntimePassesTheSuite(t *testing.T) {
	d := newDeployment(t)
	runtime := d.runtime(t)
	sandboxtest.TestRuntime(t, sandboxtest.Platform{
		Runtime: runtime, Pauser: runtime,
		State: func(ctx context.Context, id string) (state sandbox.State, err error) {
			err = d.db.QueryRowContext(ctx,
				"SELECT CASE WHEN paused THEN 'paused' ELSE 'running' END FROM e2bnet_pgserver_guests WHERE id = $1", id).Scan(&state)
			if errors.Is(err, sql.ErrNoRows) {
				return "", nil
			}
			return state, err
		},
		Reaches: func(ctx context.Context, id string, addr netip.Addr) (bool, error) {
			var text []byte
			var config network.Config
			err := d.db.QueryRowContext(ctx, "SELECT network FROM e2bnet_pgserver_guests WHERE id = $1", id).Scan(&text)
			if err := errors.Join(err, json.Unmarshal(text, &config)); err != nil {
				return false, err
			}
			policy, err := network.E2B().Compile(config)
			if err != nil {
				return false, err
			}
			return policy.Decide(network.Destination{Addr: netip.AddrPortFrom(addr, 7)}).Allowed, nil
		},
	})
}

func TestStartThatTimedOutDoesNotLandLater(t *testing.T) {
	d := newDeployment(t)
	d.db.SetMaxOpenConns(1)
	runtime := d.runtime(t)
	start := func(id string) error {
		_, err := runtime.Start(t.Context(), sandbox.Sandbox{ID: id, Generation: 1}, sandbox.Spec{})
		return err
	}
	require.NoError(t, start("early")) // prepares the statement, so that the next is sent whole

	thaw := d.Freeze(t)
	require.ErrorIs(t, start("late"), sandbox.ErrUnavailable)
	thaw()
	await(t, "the abandoned connection to end", func() bool {
		var others int
		require.NoError(t, d.db.QueryRow(
			"SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()").Scan(&others))
		return others == 0
	})
	guests, err := runtime.guests(t.Context())
	require.NoError(t, err)
	require.Equal(t, []serve.Guest{{SandboxID: "early", Generation: 1}}, guests)
}
