package main

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/bench"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
)

func (u *user) timed(path string, args ...string) func() {
	return func() {
		cmd := u.program(path, args...)
		cmd.SysProcAttr.Setsid = false // a new session would lose the benchmark's priority
		require.Equal(u.t, result{}, finish(u.t, cmd))
	}
}

// BenchmarkRunStart reports the time that netcheck run adds to a command.
func BenchmarkRunStart(b *testing.B) {
	u := newUser(b)
	netcheck := exampletest.Build(b, ".")
	times := bench.Interleave(b, u.timed("true"), u.timed(netcheck, "run", "-allow", "web.test", "true"), u.timed(netcheck, "run", "-allow", "GET https://web.test/", "true"))
	b.ReportMetric((times[1]-times[0])/1e6, "added-ms")
	b.ReportMetric((times[2]-times[0])/1e6, "added-ms-with-CA")
}

// BenchmarkRunDownload reports the share of the direct rate that curl keeps, with netcheck's start.
func BenchmarkRunDownload(b *testing.B) {
	u := newUser(b, "curl")
	u.serveInternet()
	const chunks = 1 << 10
	chunk := make([]byte, 1<<20)
	u.mux.HandleFunc("web.test/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(chunks*len(chunk)))
		for range chunks {
			_, _ = w.Write(chunk)
		}
	})
	for scheme, port := range map[string]string{"http": "80", "https": "443"} {
		b.Run(scheme, func(b *testing.B) {
			script := "curl -fsS --http1.1 -o /dev/null --resolve web.test:" + port + ":" + serverIP + " " + scheme + "://web.test/"
			times := bench.Interleave(b, u.timed("sh", "-c", script), u.timed(u.self, "run", "-resolver", resolverAddress, "-allow", "web.test", "sh", "-c", script))
			b.ReportMetric(times[0]/times[1], "of-direct")
			b.ReportMetric(chunks*float64(len(chunk))/times[1], "GB/s")
		})
	}
}
