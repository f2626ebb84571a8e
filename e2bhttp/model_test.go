package e2bhttp_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/sandbox"
)

const modelSeeds = 40

func TestRandomHistoriesKeepThePromises(t *testing.T) {
	total := map[int]int{}
	for seed := range uint64(modelSeeds) {
		m := runModel(t, seed, intact)
		assert.Empty(t, m.broken, "seed %d", seed)
		for status, n := range m.statuses {
			total[status] += n
		}
	}
	for _, status := range []int{201, 204, 401, 404, 409, 500, 503} {
		assert.Greater(t, total[status], modelSeeds, "too few answers were %d", status)
	}
}

func TestTheModelNoticesAMissingCheck(t *testing.T) {
	for missing, want := range map[sabotage]string{noGenerationCheck: "out of step", noSecondFenceCheck: "deleted key"} {
		var broken string
		for seed := uint64(0); seed < modelSeeds && !strings.Contains(broken, want); seed++ {
			broken = strings.Join(runModel(t, seed, missing).broken, "\n")
		}
		assert.Contains(t, broken, want)
	}
}

type sabotage int

const (
	intact sabotage = iota
	noGenerationCheck
	noSecondFenceCheck
)

// model runs clients against two replicas on a fake clock. Each call of a store
// or the Runtime takes a random time, and may fail before or after its effect.
type model struct {
	*backend
	missing  sabotage
	replicas []client

	mu       sync.Mutex
	random   *rand.Rand
	faults   bool
	users    []client
	deleted  map[string]bool // keys whose deletion has landed
	expected map[string]*expectation
	created  []*expectation
	stored   map[string]int64 // the generation that each update was given, by its entry
	statuses map[int]int
	broken   []string
}

// expectation is what the answers so far imply about one sandbox.
type expectation struct {
	id                     string
	user                   client
	doomed                 bool // its key was gone before it had started
	mustExist, mustNot     bool
	acknowledgedGeneration int64
}

func runModel(t *testing.T, seed uint64, missing sabotage) (m *model) {
	synctest.Test(t, func(t *testing.T) {
		m = &model{
			backend: newBackend(t), missing: missing, random: rand.New(rand.NewPCG(seed, 3)), deleted: map[string]bool{},
			expected: map[string]*expectation{}, stored: map[string]int64{}, statuses: map[int]int{},
		}
		ownedByKeys := seed%2 == 1
		for range 2 {
			m.replicas = append(m.replicas, m.replica(func(s *setup) {
				s.ownedByKeys, s.sandboxes.Runtime, s.sandboxes.Pauser = ownedByKeys, m, m
				s.sandboxes.Timeout, s.fence.Capacity = time.Second, 1
			}))
		}
		for range 12 {
			m.users = append(m.users, m.replicas[0].newKey("red"))
		}
		m.store.Hook, m.keys.Hook, m.faults = m.storeCall, func(_ hookstore.Call, do func() error) error { return m.unreliably(do) }, true
		var clients sync.WaitGroup
		for c := range 8 {
			clients.Go(func() {
				for step := range 25 {
					m.act(fmt.Sprintf("11.0.%d.%d", c, step))
				}
			})
		}
		clients.Wait()

		m.faults = false
		time.Sleep(time.Minute)
		for _, replica := range m.replicas {
			require.NoError(t, replica.sandboxes.Reconcile(t.Context()))
		}
		m.checkTheEnd(ownedByKeys)
	})
	return m
}

func (m *model) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *model) roll(n int) (value int) {
	m.locked(func() { value = m.random.IntN(n) })
	return value
}

func (m *model) require(ok bool, format string, args ...any) {
	if !ok {
		m.broken = append(m.broken, fmt.Sprintf(format, args...))
	}
}

func (m *model) unreliably(do func() error) error {
	if !m.faults {
		return do()
	}
	delay := func() { time.Sleep(time.Duration(1 + m.roll(1000<<(2*m.roll(9))))) } // up to 65 ms, and mostly far less
	delay()
	defer delay()
	switch m.roll(40) {
	case 0:
		return errFault
	case 1:
		_ = do()
		return errFault
	}
	return do()
}

func (m *model) storeCall(call hookstore.Call, do func() error) error {
	return m.unreliably(func() error {
		err := do()
		if denied := call.Sandbox.Network.Egress.DenyOut; err == nil && len(denied) > 0 {
			m.locked(func() { m.stored[denied[0]] = call.Sandbox.Generation })
		}
		return err
	})
}

func (m *model) Start(ctx context.Context, sb sandbox.Sandbox, spec sandbox.Spec) (sandbox.Instance, error) {
	return sandbox.Instance{}, m.unreliably(func() error {
		_, gone := m.keys.Inner.Get(ctx, sb.KeyID)
		m.locked(func() {
			e := m.expected[sb.TemplateID]
			e.id, e.doomed = sb.ID, gone != nil
		})
		_, err := m.runtime.Start(ctx, sb, spec)
		return err
	})
}

func (m *model) ApplyNetwork(ctx context.Context, sb sandbox.Sandbox) error {
	return m.unreliably(func() error {
		if guest, _ := m.runtime.Guest(sb.ID); m.missing == noGenerationCheck {
			sb.Generation = max(sb.Generation, guest.Generation)
		}
		return m.runtime.ApplyNetwork(ctx, sb)
	})
}

func (m *model) Stop(ctx context.Context, sb sandbox.Sandbox) error {
	return m.unreliably(func() error { return m.runtime.Stop(ctx, sb) })
}

func (m *model) Pause(ctx context.Context, sb sandbox.Sandbox) error {
	return m.unreliably(func() error { return m.runtime.Pause(ctx, sb) })
}

func (m *model) Resume(ctx context.Context, sb sandbox.Sandbox) (sandbox.Instance, error) {
	return sandbox.Instance{}, m.unreliably(func() error {
		_, err := m.runtime.Resume(ctx, sb)
		return err
	})
}

// send makes a request of a random replica.
func (m *model) send(c client, request, body string) int {
	c.handler = m.replicas[m.roll(2)].handler
	status := c.send(request, body).Code
	m.locked(func() { m.statuses[status]++ })
	return status
}

// act does one random thing. The tag is an address that no other act uses.
func (m *model) act(tag string) {
	var target *expectation
	var user client
	m.locked(func() {
		// Few of each are in play at a time, so that clients collide.
		user = m.users[min(len(m.deleted)+m.random.IntN(2), len(m.users)-1)]
		if n := len(m.created); n > 0 {
			target = m.created[n-1-m.random.IntN(min(n, 3))]
		}
	})
	switch roll := m.roll(20); {
	case target == nil || roll < 4:
		m.create(user, tag)
	case roll < 13:
		m.update(target, tag)
	case roll < 14:
		m.send(target.user, "POST /sandboxes/"+target.id+"/pause", "")
	case roll < 16:
		m.send(target.user, "POST /sandboxes/"+target.id+"/connect", `{"timeout":3600}`)
	case roll < 17:
		status := m.send(target.user, "DELETE /sandboxes/"+target.id, "")
		m.locked(func() {
			target.mustExist, target.mustNot = target.mustExist && status == 401, target.mustNot || status == 204
		})
	case roll < 18:
		m.send(m.replicas[0], "DELETE /api-keys/"+user.keyID, "")
		if _, gone := m.keys.Inner.Get(context.Background(), user.keyID); gone != nil {
			m.locked(func() { m.deleted[user.keyID] = true })
		}
	default:
		_ = m.replicas[m.roll(2)].sandboxes.Reconcile(context.Background()) // faults fail it; the last pass has none
	}
}

func (m *model) create(user client, tag string) {
	e := &expectation{user: user}
	m.locked(func() { m.expected[tag] = e })
	if m.missing == noSecondFenceCheck {
		user.handler = m.replica(func(s *setup) {
			// This replica's fence hears of no deletion, and never asks.
			s.fence = apikey.Fence{KeyExists: func(context.Context, string) (bool, error) { return true, nil }}
			s.sandboxes.Runtime = m
		}).handler
	} else {
		user.handler = m.replicas[m.roll(2)].handler
	}
	status := user.send("POST /sandboxes", `{"templateID":"`+tag+`","timeout":3600}`).Code
	m.locked(func() {
		m.statuses[status]++
		// Only a Store that fails leaves the outcome open.
		e.mustExist, e.mustNot = status == 201, status != 201 && status != 503
		m.require(!e.doomed || status != 201, "a create with a deleted key got 201")
		if status == 201 {
			m.created = append(m.created, e)
		}
	})
}

func (m *model) update(target *expectation, tag string) {
	if m.send(target.user, "PUT /sandboxes/"+target.id+"/network", `{"denyOut":["`+tag+`"]}`) != 204 {
		return
	}
	m.locked(func() {
		target.acknowledgedGeneration = max(target.acknowledgedGeneration, m.stored[tag])
		guest, exists := m.runtime.Guest(target.id)
		m.require(m.stored[tag] > 0, "204 for an update that was not stored")
		m.require(!exists || guest.Paused || guest.Generation >= m.stored[tag], "204 before the Runtime took the update")
	})
}

func (m *model) checkTheEnd(ownedByKeys bool) {
	records := map[string]sandbox.Sandbox{}
	for _, sb := range m.records() {
		records[sb.TemplateID] = sb
		guest, exists := m.runtime.Guest(sb.ID)
		m.require(exists && sb.State == map[bool]sandbox.State{false: sandbox.Running, true: sandbox.Paused}[guest.Paused],
			"a %s record has the guest %+v", sb.State, guest)
		m.require(guest.Paused || guest.Generation == sb.Generation && reflect.DeepEqual(guest.Network, sb.Network),
			"out of step: the record has %v and the Runtime %v", sb.Network.Egress.DenyOut, guest.Network.Egress.DenyOut)
	}
	m.require(len(m.runtime.Guests()) == len(records), "%d guests for %d records", len(m.runtime.Guests()), len(records))
	for tag, e := range m.expected {
		sb, exists := records[tag]
		switch {
		case e.doomed, ownedByKeys && m.deleted[e.user.keyID]:
			m.require(!exists, "a deleted key left a sandbox")
		case exists:
			m.require(!e.mustNot, "a sandbox outlived its kill or its failed create")
			m.require(sb.Generation >= e.acknowledgedGeneration, "an acknowledged update was lost")
		default:
			m.require(!e.mustExist, "an acknowledged create was lost")
		}
	}
}
