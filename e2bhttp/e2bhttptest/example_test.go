package e2bhttptest_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bhttptest"
	"github.com/e2bnet/e2bnet/internal/testkit/exampletest"
	"github.com/e2bnet/e2bnet/network"
)

func ExampleRun() {
	mine, err := newServer(network.E2B(), nil)
	if err != nil {
		log.Fatal(err)
	}
	server, key := httptest.NewServer(mine.api), exampletest.AdminKey
	defer server.Close()

	report, err := e2bhttptest.Run(context.Background(), e2bhttptest.Options{URL: server.URL, APIKey: network.NewSecret(key)})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(report.Conforms())
	// Output: true
}

func ExampleReport_String() {
	fmt.Print(e2bhttptest.Report{Results: []e2bhttptest.Result{
		{Group: e2bhttptest.GroupE2B, Name: "a bad key gets 401", Status: e2bhttptest.Pass},
		{
			Group: e2bhttptest.GroupE2B, Name: "a missing sandbox gets 404", Status: e2bhttptest.Fail,
			Detail: "GET /sandboxes/abc: got 500, want 404", Transcript: "> GET /sandboxes/abc\n< 500 no rows",
		},
		{Group: e2bhttptest.GroupAdditions, Name: "If-Match with a stale ETag gets 412", Status: e2bhttptest.NotSupported, Detail: "GET has no ETag"},
	}})
	// Output:
	// E2B's behaviour
	//   pass           a bad key gets 401
	//   fail           a missing sandbox gets 404
	//
	// Additions to E2B
	//   not supported  If-Match with a stale ETag gets 412 (GET has no ETag)
	//
	// Failed (e2b): a missing sandbox gets 404
	//   GET /sandboxes/abc: got 500, want 404
	//   > GET /sandboxes/abc
	//   < 500 no rows
	//
	// E2B's behaviour: 1 pass, 1 fail, 0 not supported
	// Additions to E2B: 0 pass, 0 fail, 1 not supported
}
