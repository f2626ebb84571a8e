package e2bhttp_test

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

const firstCeiling = "12.1.0.0"

func (m *model) currentCeiling(context.Context, sandbox.Sandbox) (ceiling network.Config, _ error) {
	m.locked(func() { ceiling.Egress.DenyOut = m.ceiling })
	return ceiling, nil
}

// unreliableCeiling is often so slow that its result is out of date.
func (m *model) unreliableCeiling(ctx context.Context, sb sandbox.Sandbox) (network.Config, error) {
	ceiling, _ := m.currentCeiling(ctx, sb)
	if !m.faults {
		return ceiling, nil
	}
	switch m.roll(16) {
	case 0:
		<-ctx.Done()
		return network.Config{}, ctx.Err()
	case 1, 2:
		return network.Config{}, errFault
	case 3, 4, 5:
		time.Sleep(time.Duration(m.roll(300)) * time.Millisecond)
	}
	return ceiling, nil
}

// changeCeiling denies another address, and calls RefreshNetworks once. That call
// can read the Store and the ceiling, but its Runtime is as unreliable as ever.
func (m *model) changeCeiling(tag string) {
	next := []string{strings.Replace(tag, "11.", "12.", 1)}
	if m.roll(4) == 0 {
		next = append(next, refusedEntry)
	}
	m.locked(func() {
		if m.ceiling == nil {
			next = nil
		}
		m.ceiling = next
	})
	if next == nil {
		return
	}
	profile := m.anyReplica().sandboxes.Profile()
	operator := m.replica(func(s *setup) {
		s.sandboxes = sandbox.Options{
			Store: m.store.Inner, Runtime: m, Pauser: m, Profile: profile, Timeout: time.Second, Ceiling: m.currentCeiling,
		}
	})
	_ = operator.sandboxes.RefreshNetworks(context.Background()) // Reconcile must finish what fails
}

func (m *model) checkThatTheCeilingHolds() {
	for _, guest := range m.runtime.Guests() {
		denied, internet := guest.Network.Egress.DenyOut, guest.Network.AllowInternetAccess
		closed := guest.Paused || slices.Contains(denied, network.AllTraffic) || internet != nil && !*internet
		m.require(m.ceiling == nil || closed || slices.Contains(denied, m.ceiling[0]), "a guest denies %v, and the ceiling %v", denied, m.ceiling)
	}
}
