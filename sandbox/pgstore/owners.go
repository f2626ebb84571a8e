package pgstore

import (
	"context"
	"crypto/sha256"

	"github.com/e2bnet/e2bnet/internal/postgres"
)

// OwnsAtLeast stops counting at n. See queryFor about the range and the limit.
func (s store) OwnsAtLeast(ctx context.Context, owner string, n int) (bool, error) {
	const query = `SELECT count(*) FROM (
		SELECT FROM e2bnet_sandboxes
		WHERE sha256(owner) >= sha256($1) AND sha256(owner) <= sha256($1) AND NOT stopped
		ORDER BY sha256(owner), started_at, id LIMIT (SELECT $2::bigint)
	) AS counted`
	counts, err := postgres.Query(ctx, s.db, oneColumn[int], query, []byte(owner), int64(n))
	return err == nil && counts[0] >= n, err
}

// Owners is in the order of the owners' hashes. It skips through the index, and so
// reads one row for each owner.
func (s store) Owners(ctx context.Context, after string, limit int) ([]string, error) {
	const query = `WITH RECURSIVE owners (owner) AS (
		(SELECT owner FROM e2bnet_sandboxes WHERE sha256(owner) > $1 ORDER BY sha256(owner) LIMIT 1)
		UNION ALL
		SELECT following.owner FROM owners, LATERAL (
			SELECT owner FROM e2bnet_sandboxes WHERE sha256(owner) > sha256(owners.owner) ORDER BY sha256(owner) LIMIT 1
		) AS following
	) SELECT owner FROM owners LIMIT $2::bigint`
	position := []byte{}
	if after != "" {
		hash := sha256.Sum256([]byte(after))
		position = hash[:]
	}
	return postgres.Query(ctx, s.db, oneColumn[string], query, position, int64(limit))
}

func oneColumn[Value any](v *Value) []any { return []any{v} }
