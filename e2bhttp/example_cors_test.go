package e2bhttp_test

import (
	"crypto/rand"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// CORSOrigins lets a web application on another origin call the API.
func ExampleOptions_cors() {
	sandboxes, err := sandbox.NewService(sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: &sandboxtest.Runtime{}})
	if err != nil {
		log.Fatal(err)
	}
	api, err := e2bhttp.NewHandler(e2bhttp.Options{
		Sandboxes:    sandboxes,
		TokenKey:     network.NewSecret(rand.Text() + rand.Text()),
		Authenticate: func(*http.Request) (e2bhttp.Caller, error) { return e2bhttp.Caller{Owner: "research"}, nil },
		CORSOrigins:  []string{"https://app.example.com"},
	})
	if err != nil {
		log.Fatal(err)
	}

	preflight, w := httptest.NewRequest(http.MethodOptions, "/sandboxes", nil), httptest.NewRecorder()
	preflight.Header.Set("Origin", "https://app.example.com")
	preflight.Header.Set("Access-Control-Request-Method", http.MethodPost)
	api.ServeHTTP(w, preflight)
	fmt.Println(w.Code, w.Header().Get("Access-Control-Allow-Origin"))
	// Output: 204 https://app.example.com
}
