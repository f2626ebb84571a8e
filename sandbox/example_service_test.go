package sandbox_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func ExampleService_Run() {
	ctx, shutDown := context.WithCancel(context.Background())
	service, err := sandbox.NewService(sandbox.Options{
		Store:   sandbox.NewMemoryStore(),
		Runtime: &sandboxtest.Runtime{}, // yours
		Limits:  sandbox.RecommendedLimits(),
		OnEvent: func(ctx context.Context, e sandbox.Event) {
			if e.Err != nil {
				slog.WarnContext(ctx, string(e.Kind), "sandbox", e.SandboxID, "err", e.Err)
			}
		},
		OnAudit: func(_ context.Context, e sandbox.AuditEvent) {
			fmt.Println(e.Action, e.Cause, e.Owner, e.Added)
			if e.Action == sandbox.AuditKill {
				shutDown()
			}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	closed := network.Config{Egress: network.Egress{DenyOut: []string{network.AllTraffic}}}
	if _, err := service.Create(ctx, sandbox.Spec{Owner: "research", TemplateID: "base", Timeout: time.Nanosecond, Network: closed}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(service.Run(ctx))
	// Output:
	// create request research [{denyOut 0.0.0.0/0}]
	// kill timeout research []
	// context canceled
}

// A node that restarts finds its own sandboxes by the handles that Start gave them.
func ExampleService_List_node() {
	ctx := context.Background()
	runtime := &sandboxtest.Runtime{}
	service, err := sandbox.NewService(sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: runtime})
	if err != nil {
		log.Fatal(err)
	}
	for _, handle := range []string{"node-1/vm-1", "node-10/vm-1"} {
		runtime.Instance.Handle = handle
		if _, err := service.Create(ctx, sandbox.Spec{Owner: "research", TemplateID: "base", Timeout: time.Minute}); err != nil {
			log.Fatal(err)
		}
	}

	for sb, err := range service.List(ctx, sandbox.Query{AnyOwner: true, HandlePrefix: "node-1/"}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(sb.Instance.Handle, sb.State, sb.Generation)
	}
	// Output: node-1/vm-1 running 1
}

// cmp.Diff shows that a secret differs, and prints neither value.
func ExampleSandbox_diff() {
	want := sandbox.Sandbox{ID: "abc", Instance: sandbox.Instance{EnvdToken: network.NewSecret("first-token")}}
	got := want.Clone()
	fmt.Println(cmp.Equal(want, got))

	got.Instance.EnvdToken = network.NewSecret("second-token")
	diff := cmp.Diff(want, got)
	fmt.Println(strings.Contains(diff, "EnvdToken"), strings.Contains(diff, "-token"))
	// Output:
	// true
	// true false
}
