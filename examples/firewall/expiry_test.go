//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"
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

// A download gets a few bytes at a time from port 80, for as long as it can.
type download struct {
	ended chan time.Time
}

func serveDownloads(t *testing.T, in *internet.Internet) {
	require.NoError(t, in.ServeEcho(":7"))
	require.NoError(t, in.ServeTCP(":80", func(conn net.Conn) {
		_, err := conn.Read(make([]byte, 1024))
		for chunk := "HTTP/1.1 200 OK\r\n\r\n"; err == nil; chunk = "more" {
			_, err = io.WriteString(conn, chunk)
			time.Sleep(10 * time.Millisecond)
		}
	}))
}

func startDownload(t *testing.T, g guest, addr, host string) download {
	conn := netnstest.Dial(t, g.Namespace, "tcp", addr+":80")
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err := conn.Write(requestFor(host))
	require.NoError(t, err)
	status := make([]byte, len("HTTP/1.1 200"))
	_, err = io.ReadFull(conn, status)
	require.NoError(t, err)
	require.Equal(t, "HTTP/1.1 200", string(status))
	d := download{make(chan time.Time, 1)}
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		d.ended <- time.Now()
	}()
	return d
}

// openBriefly opens a name and an address through the official SDK, for long
// enough that the machine can start some downloads.
func openBriefly(t *testing.T, apiURL, key string) (g guest, until time.Time) {
	for duration := 6 * time.Second; time.Until(until) < 3*time.Second; duration *= 2 {
		entries := jsonList([]string{lastingAddr, fmt.Sprint(expiringAddr, " for ", duration), fmt.Sprint(expiringName, " for ", duration)})
		var created struct {
			SandboxID string
			AllowOut  []string
		}
		require.NoError(t, json.Unmarshal([]byte(sdktest.Run(t, "2.62.1", "testdata/expire.cjs", apiURL, key, "ALLOW_OUT="+entries)), &created))
		if g.Namespace = namespaceOf(created.SandboxID); len(created.AllowOut) > 1 {
			require.NoError(t, until.UnmarshalText([]byte(strings.TrimPrefix(created.AllowOut[1], expiringAddr+" until "))))
		}
	}
	return g, until
}

// testExpiry calls disrupt while the downloads run.
func testExpiry(t *testing.T, apiURL, key string, withName bool, disrupt func()) {
	g, until := openBriefly(t, apiURL, key)
	lasting := startDownload(t, g, lastingAddr, lastingAddr)
	expiring := []download{startDownload(t, g, expiringAddr, expiringAddr)}
	if withName {
		expiring = append(expiring, startDownload(t, g, unlisted, expiringName))
	}
	disrupt()
	for _, d := range expiring {
		ended := <-d.ended
		t.Log("ended after", ended.Sub(until))
		require.WithinRange(t, ended, until, until.Add(time.Second))
	}
	require.False(t, netnstest.Reaches(t, g.Namespace, expiringAddr+":7"))
	require.True(t, netnstest.Reaches(t, g.Namespace, lastingAddr+":7"))
	require.Empty(t, lasting.ended)
}

func newExpiryFixture(t *testing.T) *fixture {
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
