// Server serves E2B's API from memory, over simulated sandboxes. Point an
// official SDK at it to try the network model; it enforces nothing.
package main

import (
	"context"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func main() {
	var flags serve.Flags
	var simulation serve.Simulation
	flags.Register()
	flags.RegisterCeiling()
	simulation.Register()
	serve.Main("Serves E2B's API from memory, over simulated sandboxes.", func(ctx context.Context) error {
		return run(ctx, flags, &simulation)
	})
}

func run(ctx context.Context, flags serve.Flags, simulation *serve.Simulation) error {
	server, err := serve.New(flags)
	if err != nil {
		return err
	}
	logs := &connlog.Recorder{}
	server.Logs = logs
	// A real platform puts its own Runtime here, and a Profile of what that enforces.
	runtime := &sandboxtest.Runtime{
		Instance: sandbox.Instance{Domain: "localhost"},
		Before: func(ctx context.Context, call sandboxtest.Call, sb sandbox.Sandbox) error {
			if call == sandboxtest.CallStart {
				return simulation.Boot(ctx)
			}
			if call == sandboxtest.CallStop {
				logs.Remove(sb.ID)
			}
			return nil
		},
	}
	_, err = server.API(apikey.NewMemoryStore(), simulation.Ownership, sandbox.Options{
		Store: sandbox.NewMemoryStore(), Runtime: runtime, Profile: simulation.Profile(),
		Pauser: runtime, SupportsDiskOnly: true, SupportsAutoResume: true, Timeout: simulation.Timeout(),
	})
	if err != nil {
		return err
	}
	server.DebugRuntime(func(context.Context) (guests []serve.Guest, _ error) {
		for _, g := range runtime.Guests() {
			egress := g.Network.Egress
			guests = append(guests, serve.Guest{
				SandboxID: g.ID, Generation: g.Generation, AllowOut: egress.AllowOut, DenyOut: egress.DenyOut, Paused: g.Paused,
			})
		}
		return guests, nil
	})
	server.Handle("POST /debug/connect/{id}/{destination}", server.AdminOnly(traffic{runtime, simulation.Profile(), logs}))
	server.Announce(serve.SimulationNotice)
	return server.Run(ctx)
}
