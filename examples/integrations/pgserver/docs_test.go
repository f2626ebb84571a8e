//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/shell"
	"github.com/e2bnet/e2bnet/internal/testkit/docs"
)

func TestTheDocsCommandAndQueryRun(t *testing.T) {
	d := newDeployment(t)
	script := docs.Find(t, "docs/operating.md", "./pgserver")
	shell.Start(t, strings.Replace(script, "postgres://user@127.0.0.1:5432/dbname", `"$DATABASE" -listen 127.0.0.1:0`, 1), "DATABASE="+d.url)

	r := d.start(t, "-ownership", "team")
	key := decode[view](t, r.call(admin, "POST /api-keys", `{"name":"a","teamName":"research"}`).must(t, 201))
	r.create(t, key.Key, `{}`)
	var record string
	require.NoError(t, d.db.QueryRow(docs.Find(t, "docs/operating.md", "SELECT convert_from")).Scan(&record))
	require.Contains(t, record, `"owner":"research"`)
}
