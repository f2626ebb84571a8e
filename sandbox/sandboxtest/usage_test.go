package sandboxtest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"testing"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestTheMemoryStorePasses(t *testing.T) {
	sandboxtest.TestStore(t, func(*testing.T) sandbox.Store { return sandbox.NewMemoryStore() })
}

func TestTheFakeRuntimePasses(t *testing.T) {
	runtime := &sandboxtest.Runtime{}
	state := func(_ context.Context, id string) (sandbox.State, error) {
		switch guest, exists := runtime.Guest(id); {
		case !exists:
			return "", nil
		case guest.Paused:
			return sandbox.Paused, nil
		}
		return sandbox.Running, nil
	}
	reaches := func(_ context.Context, id string, addr netip.Addr) (bool, error) {
		guest, _ := runtime.Guest(id)
		policy, err := network.Profile{}.Compile(guest.Network)
		return policy.Decide(network.Destination{Addr: netip.AddrPortFrom(addr, 443)}).Allowed, err
	}
	sandboxtest.TestRuntime(t, sandboxtest.Platform{Runtime: runtime, Pauser: runtime, State: state, Reaches: reaches})
}

func ExampleRuntime_injectedFault() {
	runtime := &sandboxtest.Runtime{Before: func(_ context.Context, call sandboxtest.Call, _ sandbox.Sandbox) error {
		if call == sandboxtest.CallStart {
			return errors.New("no room")
		}
		return nil
	}}
	sandboxes, err := sandbox.NewService(sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: runtime})
	if err != nil {
		log.Fatal(err)
	}
	_, err = sandboxes.Create(context.Background(), sandbox.Spec{ID: "abc", Owner: "team", TemplateID: "base", Timeout: time.Minute})
	fmt.Println(err, len(runtime.Guests()))
	// Output: start sandbox abc: the runtime failed: no room 0
}
