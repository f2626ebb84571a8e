package e2bhttp_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

const modelSeeds = 40

func TestRandomHistoriesKeepThePromises(t *testing.T) {
	total, reused := map[int]int{}, 0
	for seed := range uint64(modelSeeds) {
		m := runModel(t, seed, intact)
		assert.Empty(t, m.broken, "seed %d", seed)
		reused += m.reused
		for status, n := range m.statuses {
			total[status] += n
		}
	}
	for _, status := range []int{201, 204, 400, 401, 404, 409, 500, 503} {
		assert.Greater(t, total[status], modelSeeds, "too few responses were %d", status)
	}
	assert.Greater(t, reused, modelSeeds/2, "too few IDs were used again")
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
// The Runtime also refuses some networks, never pauses some guests, and often
// fails to stop one. IDs are used again, and the Profile loses IPv6 partway.
// Half of the histories have a ceiling, which changes, fails and hangs.
type model struct {
	*backend
	missing  sabotage
	replicas []client // two with the full Profile, then two with the narrow one

	mu       sync.Mutex
	random   *rand.Rand
	faults   bool
	narrow   bool
	ceiling  []string          // its denyOut, or nil in a history without one
	lives    map[string]string // by ID, the tag of the latest sandbox that has started
	reused   int
	users    []client
	deleted  map[string]bool // keys whose deletion has landed
	expected map[string]*expectation
	created  []*expectation
	stored   map[string]int64 // the generation that each update was given, by its entry
	statuses map[int]int
	broken   []string
}

// expectation is what the responses so far imply about one sandbox.
type expectation struct {
	id                     string
	user                   client
	doomed                 bool // its key was gone before it had started
	idempotencyKey         string
	neverPauses, killSent  bool
	mustExist, mustNot     bool
	acknowledgedGeneration int64
}

func runModel(t *testing.T, seed uint64, missing sabotage) (m *model) {
	synctest.Test(t, func(t *testing.T) {
		m = &model{
			backend: newBackend(t), missing: missing, random: rand.New(rand.NewPCG(seed, 3)), deleted: map[string]bool{},
			expected: map[string]*expectation{}, stored: map[string]int64{}, statuses: map[int]int{}, lives: map[string]string{},
		}
		ownedByKeys := seed%2 == 1
		if seed%4 >= 2 {
			m.ceiling = []string{firstCeiling}
		}
		for _, profile := range []network.Profile{network.E2B(), network.E2B(), {}, {}} {
			m.replicas = append(m.replicas, m.replica(func(s *setup) {
				s.ownedByKeys, s.sandboxes.Runtime, s.sandboxes.Pauser = ownedByKeys, m, m
				s.sandboxes.Timeout, s.sandboxes.Profile, s.fence.Capacity = time.Second, profile, 1
				if m.ceiling != nil {
					s.sandboxes.Ceiling = m.unreliableCeiling
				}
			}))
		}
		for range 12 {
			m.users = append(m.users, m.replicas[0].newKey("red"))
		}
		m.store.Hook, m.keys.Hook, m.faults = m.storeCall, func(_ hookstore.Call, do func() error) error { return m.unreliably(do) }, true
		var clients sync.WaitGroup
		for c := range 8 {
			clients.Go(func() {
				for step := range 30 {
					m.locked(func() { m.narrow = m.narrow || step == 20 })
					m.act(fmt.Sprintf("11.0.%d.%d", c, step))
				}
			})
		}
		clients.Wait()

		m.faults = false
		for _, replica := range m.replicas[2:] {
			time.Sleep(time.Minute)
			err := replica.sandboxes.Reconcile(t.Context())
			m.require(err == nil, "Reconcile fails with no fault: %v", err)
		}
		m.checkTheEnd(ownedByKeys)
		m.checkThatTheCeilingHolds()
		m.checkThatPausedSandboxesResume()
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
		if denied := call.Sandbox.RequestedNetwork().Egress.DenyOut; err == nil && len(denied) > 0 {
			m.locked(func() { m.stored[denied[0]] = cmp.Or(m.stored[denied[0]], call.Sandbox.Generation) })
		}
		return err
	})
}

// refusedEntry is valid under both Profiles, but the Runtime refuses it.
const refusedEntry = "9.9.9.9"

func (m *model) refusal(sb sandbox.Sandbox) (err error) {
	if guest, _ := m.runtime.Guest(sb.ID); sb.Generation < guest.Generation {
		return nil // as a network.Latch does
	}
	if slices.Contains(sb.Network.Egress.DenyOut, refusedEntry) {
		return &network.ValidationError{Problems: []network.Problem{{Message: "does not fit"}}}
	}
	m.locked(func() {
		if m.narrow {
			err = network.Profile{}.Validate(sb.Network)
		}
	})
	return err
}

// runtimeCall is sometimes slow, and checks that the call reaches the right guest.
func (m *model) runtimeCall(ctx context.Context, sb sandbox.Sandbox, do func() error) error {
	if m.faults && m.roll(12) == 0 {
		time.Sleep(time.Duration(m.roll(800)) * time.Millisecond)
	}
	return m.unreliably(func() error {
		m.locked(func() {
			m.require(ctx.Err() != nil || !m.startedAfter(sb), "a late call reached the next sandbox with its ID")
		})
		return do()
	})
}

func (m *model) startedAfter(sb sandbox.Sandbox) bool {
	return m.expected[sb.TemplateID].id != "" && m.lives[sb.ID] != sb.TemplateID
}

func (m *model) Start(ctx context.Context, sb sandbox.Sandbox, spec sandbox.Spec) (sandbox.Instance, error) {
	return sandbox.Instance{}, m.unreliably(func() error {
		_, gone := m.keys.Inner.Get(ctx, sb.KeyID)
		m.locked(func() {
			e := m.expected[sb.TemplateID]
			e.id, e.doomed = sb.ID, gone != nil
			if m.lives[sb.ID] != "" {
				m.reused++
			}
			m.lives[sb.ID] = sb.TemplateID
		})
		_, err := m.runtime.Start(ctx, sb, spec)
		return err
	})
}

func (m *model) ApplyNetwork(ctx context.Context, sb sandbox.Sandbox) error {
	return m.runtimeCall(ctx, sb, func() error {
		if err := m.refusal(sb); err != nil {
			return err
		}
		if guest, _ := m.runtime.Guest(sb.ID); m.missing == noGenerationCheck {
			sb.Generation = max(sb.Generation, guest.Generation)
		}
		return m.runtime.ApplyNetwork(ctx, sb)
	})
}

func (m *model) Stop(ctx context.Context, sb sandbox.Sandbox) error {
	if m.faults && m.roll(3) == 0 {
		return errFault
	}
	return m.runtimeCall(ctx, sb, func() error { return m.runtime.Stop(ctx, sb) })
}

func (m *model) Pause(ctx context.Context, sb sandbox.Sandbox) error {
	var neverPauses bool
	if m.locked(func() { neverPauses = m.expected[sb.TemplateID].neverPauses }); m.faults && neverPauses {
		return errFault
	}
	return m.runtimeCall(ctx, sb, func() error { return m.runtime.Pause(ctx, sb) })
}

func (m *model) Resume(ctx context.Context, sb sandbox.Sandbox) (sandbox.Instance, error) {
	return sandbox.Instance{}, m.runtimeCall(ctx, sb, func() error {
		if err := m.refusal(sb); err != nil {
			return err
		}
		_, err := m.runtime.Resume(ctx, sb)
		return err
	})
}

// anyReplica returns a random replica that has the current Profile.
func (m *model) anyReplica() (replica client) {
	m.locked(func() {
		current := m.replicas[:2]
		if m.narrow {
			current = m.replicas[2:]
		}
		replica = current[m.random.IntN(2)]
	})
	return replica
}

func (m *model) request(c client, request, body string) response {
	c.handler = m.anyReplica().handler
	r := c.send(request, body)
	m.locked(func() { m.statuses[r.Code]++ })
	return r
}

func (m *model) send(c client, request, body string) int { return m.request(c, request, body).Code }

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
	switch roll := m.roll(25); {
	case target == nil || roll < 4:
		m.create(user, tag, []string{"", tag}[m.roll(2)])
	case roll == 24:
		m.changeCeiling(tag)
	case roll >= 22:
		m.lockDown(target)
	case roll < 12:
		m.update(target, tag)
	case roll < 14:
		m.send(target.user, "POST /sandboxes/"+target.id+"/pause", "")
	case roll < 16:
		m.send(target.user, "POST /sandboxes/"+target.id+"/connect", `{"timeout":3600}`)
	case roll < 18:
		status := m.send(target.user, "DELETE /sandboxes/"+target.id, "")
		m.locked(func() {
			target.mustNot = target.mustNot || status == 204 && m.expected[m.lives[target.id]] == target
			for _, e := range m.expected { // the kill may have reached a later sandbox with the ID
				e.killSent = e.killSent || e.id == target.id && status != 401
			}
		})
		m.reuseID(target, tag)
	case roll < 19:
		m.send(m.replicas[0], "DELETE /api-keys/"+user.keyID, "")
		if _, gone := m.keys.Inner.Get(context.Background(), user.keyID); gone != nil {
			m.locked(func() { m.deleted[user.keyID] = true })
		}
	default:
		_ = m.anyReplica().sandboxes.Reconcile(context.Background()) // faults fail it; the last pass has none
	}
}

func (m *model) create(user client, tag, idempotencyKey string) {
	e := &expectation{user: user, idempotencyKey: idempotencyKey, neverPauses: m.roll(4) == 0}
	m.locked(func() { m.expected[tag] = e })
	if m.missing == noSecondFenceCheck {
		user.handler = m.replica(func(s *setup) {
			// This replica's fence hears of no deletion, and never asks.
			s.fence = apikey.Fence{KeyExists: func(context.Context, string) (bool, error) { return true, nil }}
			s.sandboxes.Runtime = m
		}).handler
	} else {
		user.handler = m.anyReplica().handler
	}
	var headers []string
	if idempotencyKey != "" {
		headers = []string{"Idempotency-Key", strings.ReplaceAll(idempotencyKey, ".", "-")}
	}
	status := user.send("POST /sandboxes", `{"templateID":"`+tag+`","timeout":3600}`, headers...).Code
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

// reuseID asks for a killed sandbox's ID, at once and after its lease.
func (m *model) reuseID(killed *expectation, tag string) {
	for i := 0; i < 2 && killed.idempotencyKey != ""; i++ {
		time.Sleep(time.Duration(i) * 2 * time.Second)
		_ = m.anyReplica().sandboxes.Reconcile(context.Background())
		m.create(killed.user, fmt.Sprint(tag, "-", i), killed.idempotencyKey)
	}
}

func (m *model) update(target *expectation, tag string) {
	extra := []string{"", "", "", `,"` + refusedEntry + `"`, `,"2001:db8::1"`}[m.roll(5)]
	if m.send(target.user, "PUT /sandboxes/"+target.id+"/network", `{"denyOut":["`+tag+`"`+extra+`]}`) != 204 {
		return
	}
	m.locked(func() {
		m.require(m.stored[tag] > 0, "204 for an update that was not stored")
		if m.expected[m.lives[target.id]] != target {
			return
		}
		if extra == "" { // the others may be refused later
			target.acknowledgedGeneration = max(target.acknowledgedGeneration, m.stored[tag])
		}
		guest, exists := m.runtime.Guest(target.id)
		record, _ := m.store.Inner.Get(context.Background(), target.id)
		mayBePaused := guest.Paused || record.State != sandbox.Running
		m.require(!exists || mayBePaused || guest.Generation >= m.stored[tag], "204 before the Runtime took the update")
	})
}

func (m *model) lockDown(target *expectation) {
	r := m.request(target.user, "PUT /sandboxes/"+target.id+"/network", `{"allow_internet_access":false}`)
	m.locked(func() {
		running := m.expected[m.lives[target.id]] == target && target.neverPauses
		m.require(!running || r.Code != 409 || r.failure().Code != "sandbox_not_running", "a running guest could not be locked down")
	})
}

func (m *model) checkThatPausedSandboxesResume() {
	m.ceiling = []string{firstCeiling} // the last one may be one that the Runtime refuses
	for _, sb := range m.records() {
		ctx, service, ref := context.Background(), m.anyReplica().sandboxes, sandbox.Ref{Owner: sb.Owner, ID: sb.ID}
		if _, _, err := service.Resume(ctx, ref, sandbox.ResumeOptions{Timeout: time.Hour}); err == nil {
			continue
		}
		_, _ = service.UpdateNetwork(ctx, ref, network.Update{}, sandbox.UpdateOptions{})
		_, _, err := service.Resume(ctx, ref, sandbox.ResumeOptions{Timeout: time.Hour})
		m.require(err == nil, "a paused sandbox has no way to run again: %v", err)
	}
}

func (m *model) checkTheEnd(ownedByKeys bool) {
	records := map[string]sandbox.Sandbox{}
	for _, sb := range m.records() {
		records[sb.TemplateID] = sb
		guest, exists := m.runtime.Guest(sb.ID)
		m.require(exists && sb.State == map[bool]sandbox.State{false: sandbox.Running, true: sandbox.Paused}[guest.Paused],
			"a %s record has the guest %+v", sb.State, guest)
		m.require(guest.Paused || sb.AppliedGeneration == sb.Generation && reflect.DeepEqual(guest.Network, sb.Network),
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
			written := sb.Generation
			if denied := sb.RequestedNetwork().Egress.DenyOut; len(denied) > 0 {
				written = m.stored[denied[0]]
			}
			closed := slices.Contains(sb.Network.Egress.DenyOut, network.AllTraffic)
			m.require(closed || written >= e.acknowledgedGeneration, "an acknowledged update was lost")
		default:
			m.require(!e.mustExist || e.killSent, "an acknowledged create was lost")
		}
	}
}
