package sandbox_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// openFixture opens a fixture, and checks that it would be written as it is.
func openFixture(t *testing.T, name string) sandbox.Sandbox {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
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
	sb := openFixture(t, "format2/ceiling.json")
	assert.Equal(t, []string{"pypi.org"}, sb.Network.Egress.AllowOut)
	assert.Equal(t, &sandbox.Requested{
		AllowOut: []string{"@pypi"}, DenyOut: []string{network.AllTraffic}, DNSServers: []string{"203.0.113.53", "203.0.113.54"},
		Limited:  true,
		Warnings: []network.Problem{{Field: "allowOut[0]", Code: network.CodeAboveCeiling, Message: "is above the ceiling"}},
	}, sb.Requested)
}

func TestFormat3RecordOpens(t *testing.T) {
	sb := openFixture(t, "format3/expiry.json")
	assert.Equal(t, time.Date(2200, time.January, 2, 3, 4, 5, 678e6, time.UTC), sb.Network.NextExpiry())
	assert.True(t, sb.Network.Egress.Rules["api.example.com"][0].Restricted)
	assert.Equal(t, "key", sb.Network.Egress.Rules["api.example.com"][0].Author)
	assert.Equal(t, "878ccdade4922bf5f47f8ce244e7266af5c71d4e0addf70513176f4b2a75b4e8",
		sb.Network.Ingress.TrafficToken(network.NewSecret("the token key"), sb.ID).Reveal(), "a stored sandbox keeps its token")
}
