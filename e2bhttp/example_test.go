package e2bhttp_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func ExampleNewHandler() {
	sandboxes, err := sandbox.NewService(sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: &sandboxtest.Runtime{}})
	if err != nil {
		log.Fatal(err)
	}
	api, err := e2bhttp.NewHandler(e2bhttp.Options{
		Sandboxes: sandboxes,
		TokenKey:  network.NewSecret(rand.Text() + rand.Text()), // replicas must share one
		Authenticate: func(*http.Request) (e2bhttp.Caller, error) {
			return e2bhttp.Caller{Owner: "research"}, nil // your login
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/kruise/api/", api)

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/kruise/api/sandboxes", strings.NewReader(`{"templateID": "base"}`)))
	fmt.Println(w.Code)
	// Output: 201
}

func ExampleNetworkHandler() {
	mux := http.NewServeMux()
	mux.Handle("/vms/{id}/network", &e2bhttp.NetworkHandler{
		Change: func(_ *http.Request, id string, u network.Update) (network.Admission, error) {
			var stored, ceiling network.Config // from your records, once you have checked the owner
			admitted, err := network.Profile{}.Admit(stored, u, ceiling, time.Now())
			if err == nil {
				fmt.Println("store and apply", id, admitted.Requested.Egress.DenyOut)
			}
			return admitted, err
		},
	})

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPut, "/vms/vm-7/network", strings.NewReader(`{"denyOut": ["0.0.0.0/0"]}`)))
	fmt.Println(w.Code)
	// Output:
	// store and apply vm-7 [0.0.0.0/0]
	// 204
}

func ExampleDecodeCreate() {
	r := httptest.NewRequest(http.MethodPost, "/vms", strings.NewReader(`{"image": "debian", "allow_internet_access": false}`))
	config, err := e2bhttp.DecodeCreate(r, network.Profile{})
	if err != nil {
		log.Fatal(err)
	}
	var vm struct {
		Image string `json:"image"`
		e2bhttp.NetworkInfo
	}
	if err := json.NewDecoder(r.Body).Decode(&vm); err != nil {
		log.Fatal(err)
	}
	vm.NetworkInfo = e2bhttp.NewNetworkInfo(config)
	answer, _ := json.Marshal(vm)
	fmt.Println(string(answer))
	// Output: {"image":"debian","allowInternetAccess":false}
}

func ExampleAsError() {
	told := e2bhttp.AsError(fmt.Errorf("select from vms: %w", sandbox.ErrNotFound))
	fmt.Println(told.Status, told.Code)
	// Output: 404 sandbox_not_found
}
