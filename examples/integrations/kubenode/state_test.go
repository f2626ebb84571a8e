//go:build linux

package main

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func storedState(t *testing.T) (dir string) {
	dir = t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/state1")))
	return dir
}

func TestStoredStateOpensWhole(t *testing.T) {
	dir := storedState(t)
	stored, err := loadAttachments(dir)
	require.NoError(t, err)
	at, ok := stored.get("c1")
	require.True(t, ok)
	require.Equal(t, podKey{"sandboxes", "job"}, at.Pod)
	require.Equal(t, []netip.Addr{netip.MustParseAddr("10.244.0.7")}, at.Addrs)
	require.Equal(t, []string{"api.example.org"}, at.sandbox().Network.Egress.AllowOut)

	require.NoError(t, stored.put(at))
	fixture, err := os.ReadFile("testdata/state1/c1.json")
	require.NoError(t, err)
	written, err := os.ReadFile(filepath.Join(dir, "c1.json"))
	require.NoError(t, err)
	require.JSONEq(t, string(fixture), string(written))
}

func TestAFileThatCannotBeReadCostsOnlyItsOwnPod(t *testing.T) {
	for _, text := range []string{"", `{"version":1,"id":"c2","pod`, "null", `{"version":2,"id":"c2"}`} {
		dir := storedState(t)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "c2.json"), []byte(text), 0o600))
		stored, err := loadAttachments(dir)
		require.NoError(t, err, text)
		require.Len(t, stored.all(), 1, text)
	}
}
