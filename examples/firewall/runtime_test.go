package main

import (
	"context"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestRuntime(t *testing.T) {
	if netnstest.Aside(t) {
		return
	}
	f := newFixture(t)
	require.NoError(t, f.in.ServeEcho(":7"))
	sandboxtest.TestRuntime(t, sandboxtest.Platform{
		Runtime: f.runtime, Pauser: f.runtime,
		State: func(_ context.Context, id string) (sandbox.State, error) {
			if !namespaceOf(id).Exists() {
				return "", nil
			}
			link, _ := f.runtime.link(id)
			iface, err := net.InterfaceByName(link.Name)
			if err != nil || iface.Flags&net.FlagUp == 0 {
				return sandbox.Paused, err
			}
			return sandbox.Running, nil
		},
		Reaches: func(_ context.Context, id string, addr netip.Addr) (bool, error) {
			return netnstest.Reaches(t, namespaceOf(id), netip.AddrPortFrom(addr, 7).String()), nil
		},
	})
}
