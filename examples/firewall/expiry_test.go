//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns/internet"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/internal/testkit/sdktest"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

const (
	lastingAddr, expiringAddr = "203.0.113.1", "203.0.113.2"
	expiringName              = "files.example.org"
)

func serveDownloads(t testing.TB, in *internet.Internet) {
	require.NoError(t, in.ServeEcho(":7"))
	require.NoError(t, in.ServeTCP(":80", func(conn net.Conn) {
		_, err := conn.Read(make([]byte, 1024))
		for chunk := "HTTP/1.1 200 OK\r\n\r\n"; err == nil; chunk = "more" {
			_, err = io.WriteString(conn, chunk)
			time.Sleep(10 * time.Millisecond)
		}
	}))
}

// startDownload gets a few bytes at a time from port 80. The channel gets the time at which that ends.
func startDownload(t testing.TB, g guest, addr, host string) <-chan time.Time {
	conn := netnstest.Dial(t, g.Namespace, "tcp", addr+":80")
	_, err := conn.Write(requestFor(host))
	require.NoError(t, err)
	status := make([]byte, len("HTTP/1.1 200"))
	_, err = io.ReadFull(conn, status)
	require.NoError(t, err)
	require.Equal(t, "HTTP/1.1 200", string(status))
	require.NoError(t, conn.SetDeadline(time.Time{}))
	ended := make(chan time.Time, 1)
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		ended <- time.Now()
	}()
	return ended
}

func awaitEnd(t testing.TB, download <-chan time.Time) (ended time.Time) {
	select {
	case ended = <-download:
	case <-time.After(netnstest.Patience):
		require.FailNow(t, "the download goes on")
	}
	return ended
}

// An sdkUpdate is what testdata/expire.cjs prints.
type sdkUpdate struct {
	SandboxID      string
	Sent, Answered time.Time
	AllowOut       []string
}

// testExpiry calls disrupt while the downloads run. They start under entries that
// last an hour, and which are then shortened, so a slow machine cannot miss them.
func testExpiry(t *testing.T, apiURL, key string, withName bool, disrupt func()) {
	var update sdkUpdate
	openFor := func(d time.Duration) {
		entries := jsonList([]string{lastingAddr, fmt.Sprint(expiringAddr, " for ", d), fmt.Sprint(expiringName, " for ", d)})
		output := sdktest.Run(t, "2.62.1", "testdata/expire.cjs", apiURL, key, "SANDBOX="+update.SandboxID, "ALLOW_OUT="+entries)
		require.NoError(t, json.Unmarshal([]byte(output), &update))
	}
	openFor(time.Hour)
	require.Contains(t, update.AllowOut[1], expiringAddr+" until ")
	g := guest{Namespace: namespaceOf(update.SandboxID)}
	lasting := startDownload(t, g, lastingAddr, lastingAddr)
	expiring := []<-chan time.Time{startDownload(t, g, expiringAddr, expiringAddr)}
	if withName {
		expiring = append(expiring, startDownload(t, g, unlisted, expiringName))
	}

	const brief = 3 * time.Second
	openFor(brief)
	disrupt()
	time.Sleep(time.Until(update.Answered.Add(brief)))
	require.False(t, netnstest.Reaches(t, g.Namespace, expiringAddr+":7"), "the first packet after its time")
	for _, download := range expiring {
		require.False(t, awaitEnd(t, download).Before(update.Sent.Add(brief)), "it ended early")
	}
	require.True(t, netnstest.Reaches(t, g.Namespace, lastingAddr+":7"))
	require.Empty(t, lasting)
}

// BenchmarkExpiry reports the longest that a download outlives its entry.
func BenchmarkExpiry(b *testing.B) {
	f := newExpiryFixture(b)
	g := f.create(`{}`)
	var latest time.Duration
	for b.Loop() {
		end := time.Now().Add(time.Second)
		until := " until " + end.Format(time.RFC3339Nano)
		f.update(g, `{"denyOut":["0.0.0.0/0"],"allowOut":`+jsonList([]string{expiringAddr + until, expiringName + until})+`}`)
		byAddress, byName := startDownload(b, g, expiringAddr, expiringAddr), startDownload(b, g, unlisted, expiringName)
		latest = max(latest, awaitEnd(b, byAddress).Sub(end), awaitEnd(b, byName).Sub(end))
	}
	require.Less(b, latest, time.Second)
	b.ReportMetric(float64(latest.Milliseconds()), "ms-late")
}

func newExpiryFixture(t testing.TB) *fixture {
	f := newFixture(t)
	f.zone.Set(expiringName, "203.0.113.3")
	serveDownloads(t, f.in)
	return f
}

func TestExpiringEntryCutsItsDownload(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	f := newExpiryFixture(t)
	testExpiry(t, f.server.URL(), f.server.AdminKey.Reveal(), true, func() {})
}

// The replica that takes the request is a process with a store of its own,
// so once it is killed, only the node knows the time.
func TestEntryExpiresWithNoAPI(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	// Skip now if need be, since the replica does not stop cleanly.
	testenv.Program(t, "node")
	sdktest.Package(t, "2.62.1")
	f := newExpiryFixture(t)
	replica := f.replicaCommand()
	api := exampletest.Start(t, replica)
	testExpiry(t, api.URL, exampletest.AdminKey, true, func() {
		require.NoError(t, replica.Process.Kill())
		_, err := replica.Process.Wait()
		require.NoError(t, err)
	})
}

func TestAddressExpiresWhileTheProcessIsFrozenOrDead(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	program := exampletest.Build(t, "github.com/e2bnet/e2bnet/examples/firewall")
	serveDownloads(t, netnstest.Internet(t))
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		command := exec.Command(program, "-resolver", gatewayDNS)
		server := exampletest.Start(t, command)
		func() {
			defer func() { _ = command.Process.Kill(); _, _ = command.Process.Wait() }()
			testExpiry(t, server.URL, exampletest.AdminKey, false, func() { require.NoError(t, command.Process.Signal(signal)) })
		}()
	}
}
