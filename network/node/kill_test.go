package node_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/netns"
	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/node"
)

// childVariable makes the test binary a node, and names its StateDir.
const childVariable = "E2BNET_TEST_NODE_STATE"

// changingNetwork allows apiName, and never other.
func changingNetwork(generation int64) network.Config {
	return []network.Config{
		allowOnly(apiName, apiName+":22"),
		withKey(allowOnly(apiName, apiName+":22", server, "198.51.100.0/24"), "hunter2"),
		allowOnly(apiName, apiName+":22", other+":8"),
	}[generation%3]
}

// runChild prints each generation of guest0 that is in force: the restored one and,
// after a byte arrives on its input, new ones without end.
func runChild(stateDir string) {
	n, err := node.Start(context.Background(), optionsFor(stateDir))
	if err != nil {
		log.Fatal(err)
	}
	generation := n.Status().InForce["guest0"]
	fmt.Println(generation)
	for _, err = os.Stdin.Read(make([]byte, 1)); err == nil; {
		generation++
		if err = n.Apply(context.Background(), "guest0", generation, changingNetwork(generation)); err == nil {
			fmt.Println(generation)
		}
	}
	log.Fatal(err)
}

type child struct {
	*exec.Cmd
	input  io.Writer
	output *bufio.Reader
}

func (m *machine) startChild() child {
	c := child{Cmd: exec.CommandContext(m.t.Context(), os.Args[0])}
	c.Env, c.Stderr = append(os.Environ(), childVariable+"="+m.options.StateDir), os.Stderr
	var err error
	c.input, err = c.StdinPipe()
	require.NoError(m.t, err)
	output, err := c.StdoutPipe()
	require.NoError(m.t, err)
	c.output = bufio.NewReader(output)
	require.NoError(m.t, c.Start())
	return c
}

// kill returns the generations that the child has printed, and that were not read yet.
func (c child) kill(t testing.TB) (generations []int64) {
	require.NoError(t, c.Process.Kill())
	for {
		var generation int64
		if _, err := fmt.Fscanln(c.output, &generation); err != nil {
			break
		}
		generations = append(generations, generation)
	}
	require.EqualError(t, c.Wait(), "signal: killed")
	return generations
}

// awaitLines waits until the child has printed n generations, and leaves them unread.
func (c child) awaitLines(t testing.TB, n int) {
	for printed := []byte{}; bytes.Count(printed, []byte("\n")) < n; {
		var err error
		printed, err = c.output.Peek(len(printed) + 1)
		require.NoError(t, err)
	}
}

// knock sends datagrams and SYNs to port 7 of an address, until the test ends.
func knock(t *testing.T, guest netns.Link, addr string) {
	datagrams, err := guest.Peer.ListenPacket("udp", ":0")
	require.NoError(t, err)
	var traffic sync.WaitGroup
	t.Cleanup(func() { traffic.Wait(); _ = datagrams.Close() })
	traffic.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(500 * time.Microsecond) {
			_, _ = datagrams.WriteTo([]byte("x"), &net.UDPAddr{IP: net.ParseIP(addr), Port: 7})
			if conn, err := guest.Peer.DialContext(t.Context(), "tcp", addr+":7"); err == nil {
				_ = conn.Close()
			}
		}
	})
}

func TestNothingGetsThroughWhileTheNodeIsKilled200Times(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	m := newMachine(t).start()
	guest := m.guest(0, changingNetwork(1))
	require.NoError(t, m.Close())
	arrived := netnstest.Count(t, m.in.Namespace, netnstest.To(other))
	knock(t, guest, other)

	random, acknowledged := rand.New(rand.NewPCG(1, 2)), int64(1)
	var startTime time.Duration
	for round := range 200 {
		began, c := time.Now(), m.startChild()
		if round%4 == 0 { // the others die while they start, or soon after
			c.awaitLines(t, 1)
			startTime = time.Since(began)
			require.Equal(t, "key=", m.get(guest, apiName), "round %d", round)
		}
		_, err := c.input.Write([]byte("\n"))
		require.NoError(t, err)
		if round%4 == 0 {
			c.awaitLines(t, 2) // so that the networks change on a slow machine too
		}
		time.Sleep(time.Duration(random.Float64() * float64(min(startTime, 300*time.Millisecond))))
		for _, generation := range c.kill(t) {
			require.GreaterOrEqual(t, generation, acknowledged, "round %d restored an older network", round)
			acknowledged = generation
		}
	}

	require.Empty(t, m.start().Status().Problems)
	require.Zero(t, arrived())
	require.Greater(t, acknowledged, int64(50), "the networks kept changing")
	counters, err := m.Counters(t.Context())
	require.NoError(t, err)
	require.Greater(t, counters[guest.Name].Denied, uint64(200), "the guest kept trying")
}

func TestCrashKeepsTheLookupsAndMarksTheLog(t *testing.T) {
	m := newMachine(t).start()
	guest := m.guest(0, changingNetwork(0))
	require.NoError(t, m.Close())

	c := m.startChild()
	c.awaitLines(t, 1)
	cached := m.lookUp(guest, apiName) + ":22"
	require.Eventually(t, func() bool {
		saved, _ := os.ReadFile(m.stateFile("history", guest.Name+".json"))
		return bytes.Contains(saved, []byte(`"lookups"`)) && bytes.Contains(saved, []byte(`"dns"`))
	}, netnstest.Patience, 10*time.Millisecond)
	c.kill(t)

	log := m.start().log(guest.Name)
	require.Len(t, log.Entries, 1)
	require.Positive(t, log.Dropped)
	require.True(t, netnstest.Reaches(t, guest.Peer, cached))
}
