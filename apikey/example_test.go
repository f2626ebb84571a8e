package apikey_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
)

func ExampleService() {
	ctx := context.Background()
	keys, err := apikey.NewService(apikey.Options{Store: apikey.NewMemoryStore()})
	if err != nil {
		log.Fatal(err)
	}
	_, token, err := keys.Create(ctx, apikey.Spec{Team: "research", Name: "ci"})
	if err != nil {
		log.Fatal(err)
	}
	key, err := keys.Authenticate(ctx, token)
	fmt.Println(key.Team, key.Name, err)
	// Output: research ci <nil>
}

// A key for one CI job can use sandboxes for an hour, and cannot create other keys.
func ExampleService_Create_restricted() {
	ctx := context.Background()
	keys, err := apikey.NewService(apikey.Options{Store: apikey.NewMemoryStore()})
	if err != nil {
		log.Fatal(err)
	}
	job, _, err := keys.Create(ctx, apikey.Spec{Team: "research", Scope: apikey.ScopeSandboxes, ExpiresAt: time.Now().Add(time.Hour)})
	if err != nil {
		log.Fatal(err)
	}
	_, _, err = keys.Create(ctx, apikey.Spec{Team: "research", Caller: &job})
	fmt.Println(errors.Is(err, apikey.ErrForbidden))
	// Output: true
}

// A Fence works alone, over keys and sandboxes of your own.
func ExampleFence_Guard() {
	var fence apikey.Fence
	err := fence.Guard(context.Background(), "key-1",
		func(context.Context) error {
			fmt.Println("sandbox started")
			fence.Revoke("key-1") // another request deletes the key meanwhile
			return nil
		},
		func(context.Context) error {
			fmt.Println("sandbox removed")
			return nil
		})
	fmt.Println(err)
	// Output:
	// sandbox started
	// sandbox removed
	// API key has been deleted
}
