package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func ExampleService() {
	ctx := context.Background()
	service, err := sandbox.NewService(sandbox.Options{
		Store:   sandbox.NewMemoryStore(),
		Runtime: &sandboxtest.Runtime{}, // yours
	})
	if err != nil {
		log.Fatal(err)
	}
	sb, err := service.Create(ctx, sandbox.Spec{Owner: "research", TemplateID: "base", Timeout: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	lockDown := network.Update{Egress: network.Egress{DenyOut: []string{network.AllTraffic}}}
	sb, err = service.UpdateNetwork(ctx, sandbox.Ref{Owner: "research", ID: sb.ID}, lockDown, sandbox.UpdateOptions{})
	fmt.Println(sb.State, sb.Generation, sb.Network.Egress.DenyOut, err)
	// Output: running 2 [0.0.0.0/0] <nil>
}

// A patch changes only what it names, and Run removes its entry when the time is up.
func ExampleService_UpdateNetwork() {
	ctx := context.Background()
	profile := network.Profile{Features: network.FeatureNames | network.FeatureExpiry}
	service, err := sandbox.NewService(sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: &sandboxtest.Runtime{}, Profile: profile})
	if err != nil {
		log.Fatal(err)
	}
	closed := network.Config{Egress: network.Egress{DenyOut: []string{network.AllTraffic}}}
	sb, err := service.Create(ctx, sandbox.Spec{Owner: "research", TemplateID: "base", Timeout: time.Hour, Network: closed})
	if err != nil {
		log.Fatal(err)
	}
	patch := &network.Patch{Add: network.Additions{AllowOut: []string{"pypi.org for 5m"}}}
	sb, err = service.UpdateNetwork(ctx, sandbox.Ref{Owner: "research", ID: sb.ID}, network.Update{Patch: patch}, sandbox.UpdateOptions{})
	fmt.Println(sb.Network.Egress.DenyOut, time.Until(sb.Network.NextExpiry()).Round(time.Minute), err)
	// Output: [0.0.0.0/0] 5m0s <nil>
}

// Retry works alone, on records and conflict errors of your own.
func ExampleRetry() {
	errVersion := errors.New("row has changed")
	retry := sandbox.Retry{IsConflict: func(err error) bool { return errors.Is(err, errVersion) }}
	attempts := 0
	err := retry.Do(context.Background(), func(context.Context) error {
		// Read the record, check its state, change it and write it back.
		if attempts++; attempts < 3 {
			return errVersion
		}
		return nil
	})
	fmt.Println(attempts, err)
	// Output: 3 <nil>
}
