package node_test

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/nftables"
	"github.com/e2bnet/e2bnet/network/node"
)

func (m *machine) log(id string) connlog.Log {
	m.t.Helper()
	log, err := m.ReadLog(m.t.Context(), id)
	require.NoError(m.t, err)
	return log
}

func asJSON(t *testing.T, log connlog.Log) string {
	data, err := json.Marshal(log)
	require.NoError(t, err)
	return string(data)
}

func TestRestartKeepsTheNetworkTheLogTheLookupsAndTheCA(t *testing.T) {
	m := newMachine(t).start()
	guest, ca := m.guest(0, withKey(allowOnly(apiName, apiName+":22"), "hunter2")), m.CACert()
	cached := m.lookUp(guest, apiName) + ":22"
	require.False(t, m.reaches(guest, other))
	before := m.log(guest.Name)
	require.Len(t, before.Entries, 2)

	require.JSONEq(t, asJSON(t, before), asJSON(t, m.start().log(guest.Name)))
	require.True(t, netnstest.Reaches(t, guest.Peer, cached))
	require.Equal(t, "key=hunter2", m.curl(guest, ca))
	require.Zero(t, m.log(guest.Name).Dropped)

	require.NoError(t, m.Close())
	require.False(t, m.reaches(guest, other))
	require.EqualValues(t, 1, m.start().log(guest.Name).Dropped, "the attempt while no node was running")

	require.NoError(t, filepath.Walk(m.options.StateDir, func(path string, info os.FileInfo, err error) error {
		require.NoError(t, err)
		require.Zero(t, info.Mode().Perm()&0o077, path)
		return nil
	}))
}

func TestNoStreamOutlivesAnUpgradeAndALockDown(t *testing.T) {
	m := newMachine(t).start()
	guest := m.guest(0, allowOnly(apiName+":22", other))
	proxied := netnstest.Dial(t, guest.Peer, "tcp", m.lookUp(guest, apiName)+":22")
	forwarded := netnstest.Dial(t, guest.Peer, "tcp", other+":7")
	require.NoError(t, netnstest.Echo(proxied))

	m.start()
	netnstest.RequireEnded(t, proxied)
	require.NoError(t, netnstest.Echo(forwarded))
	require.NoError(t, m.Apply(t.Context(), guest.Name, 2, allowOnly()))
	netnstest.RequireEnded(t, forwarded)
}

func TestDamagedFileClosesOnlyItsSandbox(t *testing.T) {
	damages := []func([]byte) []byte{
		func(file []byte) []byte { return file[:len(file)/2] },
		func([]byte) []byte { return nil },
		func([]byte) []byte { return []byte("{}") },
		func(file []byte) []byte { return bytes.Replace(file, []byte("denyOut"), []byte("denyOux"), 1) },
		func(file []byte) []byte { return bytes.Replace(file, []byte(`"version":1`), []byte(`"version":99`), 1) },
	}
	for name, firewall := range map[string]nftables.Options{"prefix": {InterfacePrefix: "guest"}, "attached only": {AttachedOnly: true}} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.options.Firewall = firewall
			config := withKey(allowOnly(apiName, server), "hunter2")
			healthy := m.start().guest(0, config)
			var guests []netns.Link
			for i := range damages {
				guests = append(guests, m.guest(1+i, config))
			}
			require.NoError(t, m.Close())
			for i, damage := range damages {
				path := m.stateFile("attached", guests[i].Name+".json")
				file, err := os.ReadFile(path)
				require.NoError(t, err)
				require.NoError(t, os.WriteFile(path, damage(file), 0o600))
			}
			for _, path := range []string{"attached/guest0.json.tmp", "history/guest0.json", "ca.json"} {
				require.NoError(t, os.WriteFile(m.stateFile(path), []byte(`{"ver`), 0o600))
			}

			status := m.start().Status()
			require.Equal(t, map[string]int64{healthy.Name: 1}, status.InForce)
			require.Len(t, status.Problems, len(damages))
			require.NotContains(t, fmt.Sprint(status), "hunter2")
			require.Equal(t, "key=hunter2", m.curl(healthy, m.CACert()))
			require.Positive(t, m.log(healthy.Name).Dropped)
			for _, guest := range guests {
				require.Contains(t, status.Problems[guest.Name], guest.Name+".json")
				m.requireSilent(guest)
			}

			status, err := m.Sync(t.Context(), []node.Sandbox{sandboxOn(guests[0], config)})
			require.NoError(t, err)
			require.Empty(t, status.Problems)
			require.True(t, m.reaches(guests[0], server))
			require.Empty(t, m.start().Status().Problems)
		})
	}
}

func TestFilesOnADiskAreNotTrustedAfterTheMachineCrashes(t *testing.T) {
	m := newMachine(t).start()
	guest := m.guest(0, network.Config{})
	reboot := func() {
		require.NoError(t, m.Close())
		require.NoError(t, os.WriteFile(m.stateFile("lock"), []byte("00000000-0000-0000-0000-000000000000\n"), 0o600))
	}
	reboot()
	require.True(t, m.start().reaches(guest, server))

	reboot()
	require.NoError(t, os.Remove(m.stateFile("clean")))
	require.Empty(t, m.start().Sandboxes())
	m.requireSilent(guest)
}

func TestShutdownWaitsForConnectionsAndStillHearsALockDown(t *testing.T) {
	m := newMachine(t).start()
	guest := m.guest(0, allowOnly(apiName+":22"))
	address := m.lookUp(guest, apiName) + ":22"
	stream := netnstest.Dial(t, guest.Peer, "tcp", address)
	require.NoError(t, netnstest.Echo(stream))

	done := make(chan error)
	go func() { done <- m.Shutdown(t.Context()) }()
	require.Eventually(t, func() bool { return !netnstest.Reaches(t, guest.Peer, address) }, netnstest.Patience, time.Millisecond)
	require.NoError(t, netnstest.Echo(stream))
	require.NoError(t, m.Apply(t.Context(), guest.Name, 2, allowOnly()))
	netnstest.RequireEnded(t, stream)
	require.NoError(t, <-done)
}

func TestNewPrefixCannotOpenARunningSandbox(t *testing.T) {
	m := newMachine(t).start()
	guest := m.guest(0, allowOnly(server))
	require.NoError(t, m.Close())
	m.options.Firewall.InterfacePrefix = "sbx"
	_, err := node.Start(t.Context(), m.options)
	require.ErrorContains(t, err, `would open sandbox "guest0"`)
	require.False(t, m.reaches(guest, other))

	m.options.Firewall = nftables.Options{AttachedOnly: true}
	require.True(t, m.start().reaches(guest, server))
	require.False(t, m.reaches(guest, other))
}

func TestNetworkThatANewProfileRefusesStaysClosed(t *testing.T) {
	m := newMachine(t).start()
	guest := m.guest(0, allowOnly(server, other))
	m.options.Profile.MaxEntries = 1
	status := m.start().Status()
	require.Equal(t, map[string]int64{guest.Name: 0}, status.InForce)
	require.Contains(t, status.Problems[guest.Name], "allowOut")
	require.False(t, m.reaches(guest, server))

	require.NoError(t, m.Apply(t.Context(), guest.Name, 2, allowOnly(server)))
	require.True(t, m.reaches(guest, server))
	require.Empty(t, m.Status().Problems)
}

func TestLockDownHoldsThoughItCannotBeSaved(t *testing.T) {
	m := newMachine(t).start()
	guest := m.guest(0, network.Config{})
	obstacle := m.stateFile("attached", guest.Name+".json.tmp")
	require.NoError(t, os.MkdirAll(filepath.Join(obstacle, "folder"), 0o700))

	require.ErrorContains(t, m.Apply(t.Context(), guest.Name, 2, allowOnly()), "save its state")
	require.False(t, m.reaches(guest, server))
	require.NoFileExists(t, m.stateFile("attached", guest.Name+".json"), "a restart would open it again")
	require.Contains(t, m.Status().Problems[guest.Name], "save its state")

	require.NoError(t, os.RemoveAll(obstacle))
	require.Eventually(t, func() bool { return len(m.Status().Problems) == 0 }, netnstest.Patience, 10*time.Millisecond)
	require.EqualValues(t, 2, m.start().Status().InForce[guest.Name])
}

var writeFixture = flag.String("write-state", "", "write the fixture of the current state format to this `folder`")

// Each folder of testdata is a StateDir that one version of the format wrote. Their
// CA comes from saveCA, so that the repository holds no key.
func TestEachStateFormatOpens(t *testing.T) {
	config := withKey(allowOnly(apiName, apiName+":22"), "hunter2")
	if *writeFixture != "" {
		m := newMachine(t)
		m.options.StateDir = *writeFixture
		guest := m.start().guest(0, config)
		m.lookUp(guest, apiName)
		m.reaches(guest, other)
		require.NoError(t, m.Close())
		require.NoError(t, os.Remove(m.stateFile("ca.json")))
		return
	}
	folders, err := filepath.Glob("testdata/v*")
	require.NoError(t, err)
	require.Len(t, folders, node.StateVersion)
	for _, folder := range folders {
		t.Run(folder, func(t *testing.T) {
			m, guest := newMachine(t), netnstest.Guest(t, 0)
			require.NoError(t, os.CopyFS(m.options.StateDir, os.DirFS(folder)))
			require.NoError(t, os.Chmod(m.options.StateDir, 0o700))
			ca := m.saveCA(time.Now().AddDate(5, 0, 0))

			require.Equal(t, []node.Sandbox{sandboxOn(guest, config)}, m.start().Sandboxes())
			log := m.log(guest.Name)
			require.Len(t, log.Entries, 2)
			require.Zero(t, log.Dropped)
			require.True(t, netnstest.Reaches(t, guest.Peer, server+":22"))
			require.Equal(t, "key=hunter2", m.curl(guest, ca))
		})
	}
}

// saveCA writes a new CA in format 1, and returns its certificate as PEM.
func (m *machine) saveCA(notAfter time.Time) []byte {
	ca, certificate := newCA(m.t, notAfter)
	key, err := x509.MarshalPKCS8PrivateKey(ca.PrivateKey)
	require.NoError(m.t, err)
	data := fmt.Appendf(nil, `[{"certificate":%q,"key":%q}]`, base64.StdEncoding.EncodeToString(ca.Certificate[0]), base64.StdEncoding.EncodeToString(key))
	require.NoError(m.t, os.MkdirAll(m.options.StateDir, 0o700))
	require.NoError(m.t, os.WriteFile(m.stateFile("ca.json"), fmt.Appendf(nil, `{"version":1,"sha256":"%x","data":%s}`, sha256.Sum256(data), data), 0o600))
	return certificate
}

func TestEntryThatExpiresWhileTheNodeIsDownNeverOpensAgain(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	m := newMachine(t).start()
	endingAt := func(end time.Time) network.Config {
		until := " until " + end.UTC().Format(time.RFC3339Nano)
		return allowOnly(apiName+until, other+until, server)
	}
	guest := m.guest(0, endingAt(time.Now().Add(time.Hour)))
	require.NoError(t, m.Close())
	require.True(t, m.reaches(guest, other))
	require.Equal(t, "key=", m.start().get(guest, apiName))

	end := time.Now().Add(2 * time.Second)
	require.NoError(t, m.Apply(t.Context(), guest.Name, 2, endingAt(end)))
	require.NoError(t, m.Close())
	time.Sleep(time.Until(end))
	arrived := netnstest.Count(t, m.in.Namespace, netnstest.To(other)+" udp dport 7")
	knock(t, guest, other)
	require.Empty(t, m.start().get(guest, apiName))
	require.False(t, m.reaches(guest, other))
	require.True(t, m.reaches(guest, server))
	require.Zero(t, arrived())
}
