package sandbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestCreateRecordsBeforeItStartsAndConfirmsBeforeItCommits(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref, steps := sandbox.Ref{Owner: "red", ID: "abc"}, 0
		stillStarting := func() error {
			steps++
			stored, err := p.store.Get(t.Context(), ref.ID)
			require.NoError(t, err)
			assert.Equal(t, sandbox.Starting, stored.State)
			_, err = p.Get(t.Context(), ref)
			assert.ErrorIs(t, err, sandbox.ErrNotFound)
			assert.ErrorIs(t, p.Kill(t.Context(), ref), sandbox.ErrNotFound)
			p.reconcileAfter(time.Second)
			return nil
		}
		p.once(sandboxtest.CallStart, stillStarting)
		p.create(func(s *sandbox.Spec) {
			s.ID, s.Confirm = ref.ID, func(context.Context) error { return stillStarting() }
		})
		assert.Equal(t, 2, steps)
		assert.Equal(t, time.Now().Add(time.Hour).UTC(), p.get(ref).EndAt, "the timeout counts from when it runs")
		p.requireInStep(sandbox.Running)
	})
}

func TestAFailedCreateLeavesNothing(t *testing.T) {
	unconfirmed := func(s *sandbox.Spec) { s.Confirm = func(context.Context) error { return errFault } }
	failCommit := func(landed bool) hookstore.Hook {
		return func(call hookstore.Call, do func() error) error {
			if call.Sandbox.State != sandbox.Running {
				return do()
			} else if landed {
				_ = do()
			}
			return errFault
		}
	}
	for name, c := range map[string]struct {
		stage func(*platform, *sandbox.Spec)
		wait  time.Duration // for Reconcile; negative if it is not needed
	}{
		"record refused":       {func(p *platform, _ *sandbox.Spec) { p.store.Hook = hookstore.Failing("Create", errFault) }, -1},
		"start fails":          {func(p *platform, _ *sandbox.Spec) { p.once(sandboxtest.CallStart, fail) }, -1},
		"not confirmed":        {func(_ *platform, s *sandbox.Spec) { unconfirmed(s) }, -1},
		"commit fails":         {func(p *platform, _ *sandbox.Spec) { p.store.Hook = failCommit(false) }, -1},
		"commit's answer lost": {func(p *platform, _ *sandbox.Spec) { p.store.Hook = failCommit(true) }, -1},
		"first stop fails":     {func(p *platform, s *sandbox.Spec) { unconfirmed(s); p.once(sandboxtest.CallStop, fail) }, 0},
		"delete fails": {func(p *platform, s *sandbox.Spec) {
			unconfirmed(s)
			p.store.Hook = hookstore.Failing("Delete", errFault)
		}, 0},
		"store refuses updates": {func(p *platform, _ *sandbox.Spec) { p.store.Hook = hookstore.Failing("Update", errFault) }, lease},
	} {
		t.Run(name, func(t *testing.T) {
			onPlatform(t, func(t *testing.T, p *platform) {
				spec := baseSpec()
				c.stage(p, &spec)
				_, err := p.Create(t.Context(), spec)
				require.ErrorIs(t, err, errFault)
				if c.wait >= 0 {
					p.reconcileAfter(c.wait)
				}
				p.requireInStep()
			})
		})
	}
}

func TestACommitThatLandsAsTheStoreGoesDownStaysInStep(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		p.store.Hook = func(call hookstore.Call, do func() error) error {
			if err := do(); call.Sandbox.State != sandbox.Running {
				return err
			}
			p.store.Hook = hookstore.Failing("", errFault)
			return errFault
		}
		_, err := p.Create(t.Context(), baseSpec())
		require.ErrorIs(t, err, sandbox.ErrUnavailable)
		p.requireInStep(sandbox.Running)
	})
}

func TestACreatorThatFindsItsRecordGoneStopsWhatItStarted(t *testing.T) {
	for _, stopFails := range []bool{false, true} {
		onPlatform(t, func(t *testing.T, p *platform) {
			spec := baseSpec()
			spec.ID = "abc"
			spec.Confirm = func(context.Context) error {
				p.reconcileAfter(lease)
				p.requireInStep()
				_, err := p.runtime.Start(t.Context(), sandbox.Sandbox{ID: "abc"}, spec) // the start lands late
				if stopFails {
					p.once(sandboxtest.CallStop, fail)
				}
				return err
			}
			_, err := p.Create(t.Context(), spec)
			require.ErrorContains(t, err, "removed while it started")
			if stopFails {
				p.reconcileAfter(0)
			}
			p.requireInStep()
		})
	}
}

func TestAPanicInStartIsCleanedUpByReconcile(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		p.once(sandboxtest.CallStart, func() error { panic("host") })
		assert.Panics(t, func() { p.create() })
		p.reconcileAfter(lease)
		p.requireInStep()
		assert.Equal(t, []sandbox.EventKind{sandbox.EventRecovered}, p.events)
	})
}

func repeatable(s *sandbox.Spec) { s.ID, s.RequestHash = "abc", "hash" }

func TestARepeatedCreateFindsTheFirst(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		again := func(edit func(*sandbox.Spec)) error {
			spec := baseSpec()
			repeatable(&spec)
			edit(&spec)
			_, err := p.replica.Create(t.Context(), spec)
			return err
		}
		p.once(sandboxtest.CallStart, func() error {
			assert.ErrorIs(t, again(repeatable), sandbox.ErrConflict)
			return nil
		})
		ref := p.create(repeatable)
		require.NoError(t, again(repeatable))
		require.ErrorIs(t, again(func(s *sandbox.Spec) { s.RequestHash = "other" }), sandbox.ErrExists)
		require.ErrorIs(t, again(func(s *sandbox.Spec) { s.RequestHash = "" }), sandbox.ErrExists)
		require.ErrorIs(t, again(func(s *sandbox.Spec) { s.Owner = "blue" }), sandbox.ErrExists)
		p.requireInStep(sandbox.Running)

		require.NoError(t, p.Kill(t.Context(), ref))
		require.NoError(t, again(repeatable))
		assert.Empty(t, p.runtime.Guests(), "a late repeat brings nothing back")
		p.reconcileAfter(lease)
		p.requireInStep()
	})
}

func TestACreateAndItsRepeatBothGetTheWarnings(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		var codes []network.Code
		for range 2 {
			p.create(repeatable, func(s *sandbox.Spec) {
				s.Network.Egress = network.Egress{AllowOut: []string{"203.0.113.7"}, DenyOut: []string{}}
				s.OnAdmit = func(a network.Admission) { codes = append(codes, a.Warnings[0].Code) }
			})
		}
		assert.Equal(t, []network.Code{network.CodeNoEffect, network.CodeNoEffect}, codes)
	})
}

func TestAKilledSandboxsLateUpdateCannotReachTheNextUserOfItsID(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		slot := func(s *sandbox.Spec) { s.ID = "slot" }
		ref := p.create(slot)
		p.once(sandboxtest.CallApplyNetwork, func() error {
			require.NoError(t, p.Kill(t.Context(), ref))
			next := baseSpec()
			slot(&next)
			_, err := p.Create(t.Context(), next)
			assert.ErrorIs(t, err, sandbox.ErrExists)
			return nil
		})
		require.ErrorIs(t, deny(t.Context(), p.Service, ref, "1.1.1.1"), sandbox.ErrNotFound)
		p.reconcileAfter(lease)
		p.create(slot)
		p.requireInStep(sandbox.Running)
	})
}

func TestAStalledCreatorSparesTheRepeatThatTookItsID(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		spec := baseSpec()
		repeatable(&spec)
		spec.Confirm = func(context.Context) error {
			p.reconcileAfter(lease)
			p.create(repeatable)
			return errFault
		}
		_, err := p.Create(t.Context(), spec)
		require.ErrorIs(t, err, errFault)
		p.requireInStep(sandbox.Running)
	})
}

func TestCreateRefusesWhatThePlatformWillNotDo(t *testing.T) {
	for want, edit := range map[string]func(*sandbox.Spec){
		"Spec.Owner":       func(s *sandbox.Spec) { s.Owner = "" },
		"Spec.RequestHash": func(s *sandbox.Spec) { s.RequestHash = "hash" },
		"templateID:":      func(s *sandbox.Spec) { s.TemplateID = "" },
		"timeout:":         func(s *sandbox.Spec) { s.Timeout = 0 },
		"autoPause:":       func(s *sandbox.Spec) { s.Lifecycle.AutoPause = true },
		"autoPauseMemory:": func(s *sandbox.Spec) { s.Lifecycle.DiskOnly = true },
		"autoResume:":      func(s *sandbox.Spec) { s.Lifecycle.AutoResume = true },
		"volumeMounts:": func(s *sandbox.Spec) {
			s.Extra = map[string]network.Secret{"volumeMounts": network.NewSecret(`[{"name":"a"}]`)}
		},
		"mcp:":        func(s *sandbox.Spec) { s.Extra = map[string]network.Secret{"mcp": network.NewSecret(`{"a":{}}`)} },
		"denyOut[0]:": func(s *sandbox.Spec) { s.Network.Egress.DenyOut = []string{"::1"} },
	} {
		onPlatform(t, func(t *testing.T, p *platform) {
			spec := baseSpec()
			edit(&spec)
			_, err := p.Create(t.Context(), spec)
			require.ErrorContains(t, err, want)
			p.requireInStep()
		}, func(o *sandbox.Options) { o.Pauser, o.Profile = nil, network.Profile{} })
	}
}

func TestNewServiceNamesTheWrongOption(t *testing.T) {
	for want, edit := range map[string]func(*sandbox.Options){
		"Options.Store":        func(o *sandbox.Options) { o.Store = nil },
		"Options.Runtime":      func(o *sandbox.Options) { o.Runtime = nil },
		"need a Pauser":        func(o *sandbox.Options) { o.SupportsAutoResume = true },
		"Options.Limits":       func(o *sandbox.Options) { o.Limits.MaxTimeout = -2 },
		"Options.KeyChecks":    func(o *sandbox.Options) { o.KeyChecksPerSecond = -1 },
		"Options.Timeout":      func(o *sandbox.Options) { o.Timeout = -1 },
		"Options.SealKeys[0]":  func(o *sandbox.Options) { o.SealKeys = []network.Secret{network.NewSecret("short")} },
		"openssl rand -hex 32": func(o *sandbox.Options) { o.Store = struct{ sandbox.Store }{o.Store} },
		"Options.Profile": func(o *sandbox.Options) {
			o.Profile.Check = func(*network.Policy) []network.Problem { return []network.Problem{{Message: "no"}} }
		},
	} {
		options := sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: &sandboxtest.Runtime{}}
		edit(&options)
		_, err := sandbox.NewService(options)
		assert.ErrorContains(t, err, want)
	}
}
