package node_test

import (
	"encoding/json"
	"errors"
	"io"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/node"
)

// seizeTable replaces the table with an empty one that another process owns, until release is called.
func seizeTable(t *testing.T) (release func()) {
	path, err := netns.LookPath("nft")
	require.NoError(t, err)
	nft := exec.CommandContext(t.Context(), path, "--interactive")
	commands, err := nft.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, nft.Start())
	_, err = io.WriteString(commands, "delete table inet e2bnet; add table inet e2bnet { flags owner; }\n")
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		table, _ := netns.Host.Run("nft", "list table inet e2bnet")
		return strings.Contains(table, "flags owner")
	}, netnstest.Patience, 10*time.Millisecond)
	return func() { _, _ = commands.Close(), nft.Wait() }
}

func TestAttachThatCannotBeUndoneIsNotTakenForDone(t *testing.T) {
	m := newMachine(t)
	m.options.Firewall.Unowned = true
	m.start()
	guest := netnstest.Guest(t, 0)
	sb := sandboxOn(guest, allowOnly(server))
	release := seizeTable(t)
	require.Error(t, m.Attach(t.Context(), sb))
	require.Error(t, m.Attach(t.Context(), sb), "nothing is in force")

	release()
	require.NoError(t, m.Attach(t.Context(), sb))
	require.True(t, m.reaches(guest, server))
	require.True(t, m.start().reaches(guest, server))
}

func TestReusedIDDoesNotGetAnotherOwnersNetwork(t *testing.T) {
	m := newMachine(t).start()
	guest := m.guest(0, allowOnly())
	require.NoError(t, m.Apply(t.Context(), guest.Name, 5, withKey(network.Config{}, "hunter2")))
	next := sandboxOn(guest, allowOnly(server))
	next.Owner = "another"
	require.ErrorContains(t, m.Attach(t.Context(), next), "detach it first")

	status, err := m.Sync(t.Context(), []node.Sandbox{next})
	require.NoError(t, err)
	require.Contains(t, status.Problems[guest.Name], "detach it first")
}

func TestSandboxJSONThatWouldLoseAListIsRefused(t *testing.T) {
	for _, config := range []string{`{"denyOut":["0.0.0.0/0"]}`, `{"egress":{"deny_out":["0.0.0.0/0"]}}`, `{"allow_internet_access":false}`} {
		var sb node.Sandbox
		require.ErrorContains(t, json.Unmarshal([]byte(`{"id":"box","generation":1,"network":`+config+`}`), &sb), "unknown field")
	}
}

func TestNameExpiresAfterAPartHasFailed(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	m := newMachine(t).start()
	guest := m.guest(0, allowOnly(apiName+" until "+time.Now().Add(2*time.Second).UTC().Format(time.RFC3339Nano)))
	m.Serve(func() error { return errors.New("the log's socket failed") })
	require.ErrorContains(t, m.Wait(), "socket failed")
	require.Eventually(t, func() bool { return m.get(guest, apiName) == "" }, netnstest.Patience, 50*time.Millisecond)
}

func TestSlowRepairDoesNotHoldUpTheNext(t *testing.T) {
	m := newMachine(t).start()
	var begun atomic.Int32
	m.EveryOverlapping(time.Millisecond, func() error {
		if begun.Add(1) == 1 {
			<-t.Context().Done()
		}
		return nil
	})
	require.Eventually(t, func() bool { return begun.Load() > 1 }, netnstest.Patience, time.Millisecond)
}
