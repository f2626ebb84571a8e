package connlog_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// Run once with every name allowed, take the suggestion, and preview a shorter list.
func Example() {
	profile := network.E2B()
	config := network.Config{Egress: network.Egress{AllowOut: []string{"*"}, DenyOut: []string{network.AllTraffic}}}
	policy, _ := profile.Compile(config)

	// On a node, the enforcers do this.
	var recorder connlog.Recorder
	writer := recorder.Open("sandbox-1")
	for _, d := range []network.Destination{
		{Host: "pypi.org", Addr: netip.MustParseAddrPort("203.0.113.7:443")},
		{Host: "telemetry.example.com", Addr: netip.MustParseAddrPort("203.0.113.8:443")},
		{Addr: netip.MustParseAddrPort("203.0.113.9:22")},
	} {
		writer.Record(d, policy.Route(d).Decision)
	}

	log, _ := recorder.ReadLog(context.Background(), "sandbox-1")
	suggestion := connlog.Suggest(log, connlog.SuggestOptions{Profile: profile, Config: config})
	fmt.Println(suggestion.AllowOut, suggestion.Denied)

	config.Egress.AllowOut = []string{"pypi.org"}
	next, _ := profile.Compile(config)
	fmt.Println(connlog.Preview(next, log).NewlyDenied)
	// Output:
	// [pypi.org telemetry.example.com] [203.0.113.9]
	// [allowed tcp telemetry.example.com:443 (allowOut: *) x1]
}

// A host with its own records and login serves the log from its own handler.
func ExampleReader() {
	owners := map[string]string{"vm-1": "alice"}
	user := func(r *http.Request) string { return r.Header.Get("X-User") } // set by the host's login
	var logs connlog.Reader = &connlog.Recorder{}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /vms/{id}/network/log", func(w http.ResponseWriter, r *http.Request) {
		id := r.PathValue("id")
		if owner, ok := owners[id]; !ok || owner != user(r) {
			http.NotFound(w, r)
			return
		}
		log, err := logs.ReadLog(r.Context(), id)
		if err != nil {
			http.Error(w, "the log is not available", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(log)
	})

	for _, name := range []string{"alice", "bob"} {
		request, response := httptest.NewRequest(http.MethodGet, "/vms/vm-1/network/log", nil), httptest.NewRecorder()
		request.Header.Set("X-User", name)
		mux.ServeHTTP(response, request)
		fmt.Print(response.Body)
	}
	// Output:
	// {"entries":[],"dropped":0}
	// 404 page not found
}

func ExampleRecorder_Drain() {
	store := func(id string, log connlog.Log) { fmt.Println(id, log.Entries, log.Dropped) }
	var recorder connlog.Recorder
	writer := recorder.Open("sandbox-1")
	server := network.Destination{Host: "example.com", Addr: netip.MustParseAddrPort("203.0.113.7:443")}
	writer.RecordFailure(server, connlog.ReasonTimedOut, "example.com")
	writer.RecordFailure(server, connlog.ReasonTimedOut, "example.com")

	// On a ticker:
	for id, log := range recorder.Drain() {
		store(id, log)
	}

	writer.RecordFailure(server, connlog.ReasonTimedOut, "example.com")

	// When the sandbox is gone:
	store("sandbox-1", recorder.Remove("sandbox-1"))
	// Output:
	// sandbox-1 [failed tcp example.com:443 (timedOut: example.com) x2] 0
	// sandbox-1 [failed tcp example.com:443 (timedOut: example.com) x1] 0
}
