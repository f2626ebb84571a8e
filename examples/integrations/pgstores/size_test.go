//go:build unix

package pgstores

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func TestARecordTakesAboutItsOwnSizeAndAListReadsOnlyWhatItNeeds(t *testing.T) {
	const size = 1 << 20
	ctx, db := t.Context(), newDB(t)
	store := newSandboxStore(t, db)
	sb := running(0, "team")
	sb.Metadata = map[string]string{"page": strings.Repeat("<", size)}
	_, err := store.Create(ctx, sb)
	require.NoError(t, err)
	var stored int
	require.NoError(t, db.QueryRow("SELECT octet_length(record) FROM e2bnet_sandboxes").Scan(&stored))
	assert.Less(t, stored, size+1000)

	execute(t, db, `INSERT INTO e2bnet_sandboxes
		SELECT n::text::bytea, owner, started_at, due_at, version, record FROM e2bnet_sandboxes, generate_series(1, 129) n`)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	read := 0
	for got, err := range store.List(ctx, sandbox.Scan{Owner: "team"}) {
		require.NoError(t, err)
		require.Len(t, got.Metadata["page"], size)
		if read++; read == 2 { // as for a page of one
			break
		}
	}
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(20*size))
}

func TestSecretsTakeAboutTheirOwnSize(t *testing.T) {
	const size = 2000
	ctx, db := t.Context(), newDB(t)
	store := newSandboxStore(t, db)
	rule := network.Rule{Transform: &network.Transform{Headers: map[string]network.Secret{"X-A": network.NewSecret(strings.Repeat("<", size))}}}
	config := network.Config{Egress: network.Egress{Rules: map[string][]network.Rule{"api.example.com": {rule}}}}
	for _, sealKeys := range [][]string{nil, {"key"}} {
		_, err := newService(t, store, sealKeys...).Create(ctx, sandbox.Spec{Owner: "team", TemplateID: "base", Timeout: time.Hour, Network: config})
		require.NoError(t, err)
	}
	var stored int
	require.NoError(t, db.QueryRow("SELECT max(octet_length(record)) FROM e2bnet_sandboxes").Scan(&stored))
	assert.Less(t, stored, 2*size)
}

func TestBatchesThatEndEarlyLoseNoRecord(t *testing.T) {
	ctx, store := t.Context(), newSandboxStore(t, newDB(t))
	var oldestFirst []string
	for i := range 150 {
		sb := running(i, "team")
		sb.Metadata["padding"] = strings.Repeat("x", map[int]int{0: 600 << 10, 3: 300 << 10, 4: 300 << 10, 140: 500 << 10, 149: 600 << 10}[i])
		_, err := store.Create(ctx, sb)
		require.NoError(t, err)
		oldestFirst = append(oldestFirst, sb.ID)
	}
	for _, scan := range []sandbox.Scan{
		{}, {OldestFirst: true}, {Owner: "team"}, {Owner: "team", OldestFirst: true}, {DueBy: time.Date(2300, 1, 1, 0, 0, 0, 0, time.UTC)},
	} {
		ids := idsOf(t, store.List(ctx, scan))
		if !scan.OldestFirst && scan.DueBy.IsZero() {
			slices.Reverse(ids)
		}
		assert.Equal(t, oldestFirst, ids, "%+v", scan)
	}
}
