package network_test

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// pathReader returns the path that a server would serve for each target, or "" if it refuses.
type pathReader func(t *testing.T, targets []string) []string

func TestNoServerReadsAnAllowedPathAsOneOutsideItsEntry(t *testing.T) {
	pieces := strings.Fields(`/ / / / a a b . . .. %2e %2E %2f %2F %5c \ ; %3b %25 %252e %00 %09 %20 # %23 ? %3f @ v1 end`)
	for name, read := range map[string]pathReader{"nginx": readWithNginx, "ServeMux": readWithServeMux, "Node": readWithNode} {
		t.Run(name, func(t *testing.T) {
			for pattern, inside := range map[string]string{"/v1/*": `^/v1(/|$)`, "/v1/*/end": `^/v1/[^/]+/end$`} {
				policy, r := compileAllowing(t, "* https://a.com"+pattern), rand.New(rand.NewPCG(1, 6))
				var targets []string
				for len(targets) < 1500 {
					var middle string
					for range 1 + r.IntN(6) {
						middle += pick(r, pieces...)
					}
					if target := pick(r, "/v1/", "/v1/", "/v1", "/") + middle + pick(r, "", "/end"); policy.Decide(request("GET", "a.com", target)).Allowed {
						targets = append(targets, target)
					}
				}
				readings := read(t, append(targets, "/v1/../outside"))
				require.Equal(t, "/outside", readings[len(targets)], "the server must normalize paths, or this test shows nothing")
				served, isInside := 0, regexp.MustCompile(inside).MatchString
				for i, target := range targets {
					if readings[i] != "" {
						require.True(t, isInside(readings[i]), "%s passes %s, and is read as %s", target, pattern, readings[i])
						served++
					}
				}
				require.Greater(t, served, len(targets)/2)
			}
		})
	}
}

func readWithNginx(t *testing.T, targets []string) (readings []string) {
	nginx := testenv.Program(t, "nginx")
	folder, err := os.MkdirTemp("", "nginx") // short, for the socket's name
	require.NoError(t, err)
	defer os.RemoveAll(folder)
	socket, config := filepath.Join(folder, "s"), filepath.Join(folder, "nginx.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `daemon off; master_process off; pid pid; events {}
		http { access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
		server { listen unix:%s; return 200 $uri; } }`, socket), 0o600))
	server := exec.Command(nginx, "-p", folder, "-c", config, "-e", "stderr")
	require.NoError(t, server.Start())
	defer func() { _, _ = server.Process.Kill(), server.Wait() }()
	require.Eventually(t, func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	}, 30*time.Second, 5*time.Millisecond)

	for _, target := range targets {
		conn, err := net.Dial("unix", socket)
		require.NoError(t, err)
		fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", target)
		response, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		head, body, _ := strings.Cut(string(response), "\r\n\r\n")
		if !strings.HasPrefix(head, "HTTP/1.1 200") {
			body = ""
		}
		readings = append(readings, body)
	}
	return readings
}

func readWithServeMux(_ *testing.T, targets []string) (readings []string) {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.URL.Path) })
	for _, target := range targets {
		response := httptest.NewRecorder()
		if r, err := http.ReadRequest(bufio.NewReader(strings.NewReader("GET " + target + " HTTP/1.0\r\n\r\n"))); err == nil {
			mux.ServeHTTP(response, r)
		}
		if location, _, _ := strings.Cut(response.Header().Get("Location"), "?"); location != "" {
			readings = append(readings, location)
		} else {
			readings = append(readings, response.Body.String())
		}
	}
	return readings
}

func readWithNode(t *testing.T, targets []string) []string {
	node := exec.Command(testenv.Program(t, "node"), "-e",
		`for (const target of fs.readFileSync(0, 'utf8').split('\n')) console.log(new URL(target, 'http://a.com').pathname)`)
	node.Stdin = strings.NewReader(strings.Join(targets, "\n"))
	output, err := node.Output()
	require.NoError(t, err)
	return strings.Fields(string(output))
}
