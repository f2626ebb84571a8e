package sandbox_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// openFormat2 opens a fixture, and checks that it would be written as it is.
func openFormat2(t *testing.T, name string) sandbox.Sandbox {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "format2", name))
	require.NoError(t, err)
	var stored sandbox.Sandbox
	require.NoError(t, json.Unmarshal(text, &stored))
	sb, err := openFormat1(t, stored, format1SealKey)
	require.NoError(t, err)
	written, err := json.Marshal(sb)
	require.NoError(t, err)
	require.JSONEq(t, string(text), string(written))
	return sb
}

func TestFormat2RecordWithACeilingOpens(t *testing.T) {
	sb := openFormat2(t, "ceiling.json")
	assert.Equal(t, []string{"pypi.org"}, sb.Network.Egress.AllowOut)
	assert.Equal(t, &sandbox.Requested{
		AllowOut: []string{"@pypi"}, DenyOut: []string{network.AllTraffic}, DNSServers: []string{"203.0.113.53", "203.0.113.54"},
		Limited:  true,
		Warnings: []network.Problem{{Field: "allowOut[0]", Code: network.CodeAboveCeiling, Message: "is above the ceiling"}},
	}, sb.Requested)
}
