package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"

	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// The statements of one script are one transaction, so the lock lasts to its end.
const runtimeSchema = `
SELECT pg_advisory_xact_lock(hashtext('e2bnet_pgserver_guests'));
CREATE TABLE IF NOT EXISTS e2bnet_pgserver_guests (
    id         text PRIMARY KEY,
    paused     boolean NOT NULL DEFAULT false,
    generation bigint NOT NULL,
    network    bytea NOT NULL
);
CREATE OR REPLACE FUNCTION e2bnet_pgserver_in_time(deadline timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF clock_timestamp() > deadline THEN
        RAISE 'the caller gave up at %; if it has not, the clocks disagree', deadline;
    END IF;
    RETURN true;
END $$`

// tableRuntime stands for a fleet of machines. A sandbox is a row that every
// replica sees, and that outlives them all. No transaction spans it and the
// sandbox's record, as none could with real machines.
type tableRuntime struct {
	db   *sql.DB
	boot func(context.Context) error
}

func newTableRuntime(ctx context.Context, db *sql.DB, boot func(context.Context) error) (tableRuntime, error) {
	if _, err := db.ExecContext(ctx, runtimeSchema); err != nil {
		return tableRuntime{}, fmt.Errorf("create the simulated runtime's table: %w", err)
	}
	return tableRuntime{db: db, boot: boot}, nil
}

func (r tableRuntime) Start(ctx context.Context, sb sandbox.Sandbox, _ sandbox.Spec) (sandbox.Instance, error) {
	if err := r.boot(ctx); err != nil {
		return sandbox.Instance{}, err
	}
	_, err := r.exec(ctx, `INSERT INTO e2bnet_pgserver_guests (id, generation, network)
		SELECT $2, $3, $4 WHERE e2bnet_pgserver_in_time($1) ON CONFLICT DO NOTHING`, sb.ID, sb.Generation, enforced(sb.Network))
	return sandbox.Instance{}, err
}

func (r tableRuntime) Stop(ctx context.Context, sb sandbox.Sandbox) error {
	_, err := r.exec(ctx, "DELETE FROM e2bnet_pgserver_guests WHERE id = $2 AND e2bnet_pgserver_in_time($1)", sb.ID)
	return err
}

func (r tableRuntime) ApplyNetwork(ctx context.Context, sb sandbox.Sandbox) error {
	return r.update(ctx, sb, sql.NullBool{})
}

func (r tableRuntime) Pause(ctx context.Context, sb sandbox.Sandbox) error {
	return r.update(ctx, sb, sql.NullBool{Bool: true, Valid: true})
}

func (r tableRuntime) Resume(ctx context.Context, sb sandbox.Sandbox) (sandbox.Instance, error) {
	return sb.Instance, r.update(ctx, sb, sql.NullBool{Bool: false, Valid: true})
}

// update takes sb's network unless a later one is in force, and sets paused
// unless that is null.
func (r tableRuntime) update(ctx context.Context, sb sandbox.Sandbox, paused sql.NullBool) error {
	found, err := r.exec(ctx, `UPDATE e2bnet_pgserver_guests SET paused = coalesce($5, paused),
		generation = greatest(generation, $3), network = CASE WHEN generation > $3 THEN network ELSE $4 END
		WHERE id = $2 AND e2bnet_pgserver_in_time($1)`, sb.ID, sb.Generation, enforced(sb.Network), paused)
	if err == nil && !found {
		return sandbox.ErrGone // the table is the whole fleet, so the guest cannot be elsewhere
	}
	return err
}

// exec runs a statement whose $1 is its deadline. A call that has failed must
// not take effect later, after the Stop or Resume that was meant to undo it. So
// exec waits for the result even if ctx is canceled, and a database that wakes
// from a hang refuses the statements that were left waiting.
func (r tableRuntime) exec(ctx context.Context, statement string, args ...any) (found bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statementTimeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	result, err := r.db.ExecContext(ctx, statement, append([]any{deadline}, args...)...)
	if err != nil {
		return false, unavailable(err)
	}
	n, err := result.RowsAffected()
	return n > 0, err
}

// unavailable makes the response a 503 whichever table the database fails on.
func unavailable(err error) error {
	return fmt.Errorf("simulated runtime: %w: %w", sandbox.ErrUnavailable, err)
}

// enforced returns a network as JSON, without the parts that hold secrets.
func enforced(c network.Config) []byte {
	c.Egress.Rules, c.Egress.Proxy = nil, nil
	text, _ := json.Marshal(c) // a Config always encodes
	return text
}

func (r tableRuntime) guests(ctx context.Context) ([]serve.Guest, error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	rows, err := r.db.QueryContext(ctx, "SELECT id, paused, generation, network FROM e2bnet_pgserver_guests ORDER BY id")
	if err != nil {
		return nil, unavailable(err)
	}
	defer rows.Close()
	var guests []serve.Guest
	for rows.Next() {
		var guest serve.Guest
		var text []byte
		var config network.Config
		if err := rows.Scan(&guest.SandboxID, &guest.Paused, &guest.Generation, &text); err != nil {
			return nil, unavailable(err)
		}
		if err := json.Unmarshal(text, &config); err != nil {
			return nil, err
		}
		guest.AllowOut, guest.DenyOut = config.Egress.AllowOut, config.Egress.DenyOut
		guests = append(guests, guest)
	}
	if err := rows.Err(); err != nil {
		return nil, unavailable(err)
	}
	return guests, nil
}
