package sandbox_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

type idleRuntime struct{}

func (idleRuntime) Start(context.Context, sandbox.Sandbox, sandbox.Spec) (sandbox.Instance, error) {
	return sandbox.Instance{}, nil
}
func (idleRuntime) ApplyNetwork(context.Context, sandbox.Sandbox) error { return nil }
func (idleRuntime) Stop(context.Context, sandbox.Sandbox) error         { return nil }

// BenchmarkService is the Service's share of a request. Admit alone is part of the
// update and of the create.
func BenchmarkService(b *testing.B) {
	service, err := sandbox.NewService(sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: idleRuntime{}, Profile: network.E2B()})
	require.NoError(b, err)
	ctx, spec := b.Context(), baseSpec()
	spec.Network.Egress = only("pypi.org", "files.pythonhosted.org", "*.npmjs.org", "github.com", "*.githubusercontent.com",
		"api.example.com", "203.0.113.0/24", "198.51.100.7", "2001:db8::/32")
	sb, err := service.Create(ctx, spec)
	require.NoError(b, err)
	ref, u := sandbox.Ref{Owner: sb.Owner, ID: sb.ID}, network.Update{Egress: spec.Network.Egress}
	run := func(name string, call func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := call(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("admit", func() error {
		_, err := service.Profile().Admit(sb.Network, u, network.Config{}, sb.StartedAt)
		return err
	})
	run("update", func() error { _, err := service.UpdateNetwork(ctx, ref, u, sandbox.UpdateOptions{}); return err })
	run("get", func() error { _, err := service.Get(ctx, ref); return err })
	run("create and kill", func() error {
		sb, err := service.Create(ctx, spec)
		if err != nil {
			return err
		}
		return service.Kill(ctx, sandbox.Ref{Owner: sb.Owner, ID: sb.ID})
	})
}
