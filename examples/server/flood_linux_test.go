package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/sandbox"
)

// flood posts a body n times, from several clients at once, and returns how many
// were accepted. Each of the others must be refused at a limit.
func flood(t *testing.T, key, url, body string, n, clients int) int {
	transport := &http.Transport{MaxIdleConnsPerHost: clients}
	defer transport.CloseIdleConnections()
	var sent, accepted atomic.Int64
	var sending sync.WaitGroup
	for range clients {
		sending.Go(func() {
			for sent.Add(1) <= int64(n) && !t.Failed() {
				request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
				request.Header.Set("X-API-Key", key)
				response, err := transport.RoundTrip(request)
				if !assert.NoError(t, err) {
					return
				}
				text, _ := io.ReadAll(response.Body)
				_ = response.Body.Close()
				if response.StatusCode == http.StatusCreated {
					accepted.Add(1)
				} else {
					assert.Regexp(t, `^{"code":400,.*limit`, string(text))
				}
			}
		})
	}
	sending.Wait()
	return int(accepted.Load())
}

// listWithoutReading reads only the status line, and leaves the connection open.
func listWithoutReading(t *testing.T, url, key, path string) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: test\r\nX-API-Key: %s\r\n\r\n", path, key)
	require.NoError(t, err)
	status, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	require.Contains(t, status, "200 OK")
}

// peakMegabytes returns the highest resident memory that a process has had.
func peakMegabytes(t *testing.T, process *os.Process) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
	require.NoError(t, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int
	_, err = fmt.Sscan(peak, &kibibytes)
	require.NoError(t, err)
	return kibibytes * 1024 / 1e6
}

func TestFloodsLeaveTheServerUnder300MB(t *testing.T) {
	// Built separately, because the race detector multiplies memory.
	command := exec.Command(exampletest.Build(t, "github.com/e2bnet/e2bnet/examples/server"))
	command.Env = append(os.Environ(), "GOGC=", "GOMEMLIMIT=")
	url := exampletest.Start(t, command).URL
	key, limits := newKey(t, url).Key, sandbox.RecommendedLimits()
	create := func(metadata string, n, clients int) int {
		return flood(t, key, url+"/sandboxes", `{"templateID":"base","timeout":3600,"metadata":{`+metadata+`}}`, n, clients)
	}
	check := func(after string) {
		peak := peakMegabytes(t, command.Process)
		t.Logf("after %s, the peak is %d MB", after, peak)
		assert.Less(t, peak, 300, after)
	}

	emptyKeys := make([]string, 109_000) // as many as fit in a body
	for i := range emptyKeys {
		emptyKeys[i] = `"` + strconv.FormatInt(int64(i), 36) + `":""`
	}
	assert.Zero(t, create(strings.Join(emptyKeys, ","), 100, 100))
	check("100 creates with 1 MB of keys")
	assert.Zero(t, create(`"a":"`+strings.Repeat("<", 1_000_000)+`"`, 130, 50))
	check("130 creates with a value of 1 MB")

	assert.Equal(t, apikey.RecommendedMaxKeysPerTeam-1, flood(t, key, url+"/api-keys", `{"name":"test"}`, 5000, 8))
	check("5,000 new keys")
	largest := `"a":"` + strings.Repeat("<", limits.MaxMetadataBytes-1) + `"`
	assert.Equal(t, limits.MaxSandboxesPerOwner, create(largest, limits.MaxSandboxesPerOwner+100, 8))
	check("too many sandboxes with the largest metadata")

	for range 20 {
		listWithoutReading(t, url, key, "/sandboxes")
		listWithoutReading(t, url, key, "/v2/sandboxes")
	}
	call(t, admin, "POST", url+"/sandboxes", `{"templateID":"base"}`, 201)
	check("40 lists that nobody reads")
}
