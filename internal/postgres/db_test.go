package postgres

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Everything that needs a server is tested in examples/integrations/pgstores.

func TestBadArgumentsAreNamed(t *testing.T) {
	require.ErrorContains(t, Schema{}.Migrate(t.Context(), nil), "the *sql.DB is nil")
	_, err := Open(t.Context(), nil, Schema{}, 0)
	require.ErrorContains(t, err, "the *sql.DB is nil")
	_, err = Open(t.Context(), &sql.DB{}, Schema{}, -time.Second)
	require.ErrorContains(t, err, "Options.Timeout is -1s")
}
