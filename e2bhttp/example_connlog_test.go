package e2bhttp_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
)

// A host with its own records and login serves the log, the suggestion and the preview.
func ExampleNetworkHandler_log() {
	type vm struct {
		owner   string
		network network.Config
	}
	vms := map[string]vm{"vm-1": {owner: "research"}}
	recorder := &connlog.Recorder{} // the enforcers write to it
	mux := http.NewServeMux()

	mux.Handle("/vms/{id}/network/", &e2bhttp.NetworkHandler{
		Profile: network.E2B(),
		Logs:    recorder,
		Config: func(r *http.Request, id string) (network.Config, error) {
			if m, ok := vms[id]; ok && m.owner == r.Header.Get("X-Team") { // set by your login
				return m.network, nil
			}
			return network.Config{}, sandbox.ErrNotFound
		},
	})

	for _, team := range []string{"research", "sales"} {
		r, w := httptest.NewRequest(http.MethodGet, "/vms/vm-1/network/log", nil), httptest.NewRecorder()
		r.Header.Set("X-Team", team)
		mux.ServeHTTP(w, r)
		fmt.Println(team, w.Code)
	}
	// Output:
	// research 200
	// sales 404
}
