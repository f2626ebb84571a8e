package secret_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/suite"
	"github.com/e2bnet/e2bnet/internal/testkit/secretkit"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

func TestASecretGoesOnlyToItsHosts(t *testing.T) {
	r := newReplica(t, newStore())
	info := r.create(limited("token", "v", " API.example.com. ,*.example.org, bücher.example,"))
	r.update(spec("token", "an update without metadata keeps the hosts"))
	for _, allowed := range []string{host, "Api.Example.Com.", "a.example.org", "a.b.example.org", "xn--bcher-kva.example"} {
		assert.NoError(t, r.resolveErr(team, allowed, "token"), allowed)
	}
	for _, refused := range []string{"", "example.org", "badexample.org", "a.api.example.com", "api.example.com.example.net", "*.example.org", "203.0.113.7"} {
		assert.Equal(t, network.ErrSecretRefused, r.resolveErr(team, refused, "token"), refused)
	}
	assert.Equal(t, network.ErrSecretMissing, r.resolveErr(team, host, info.ID))
	token := network.Placeholder{Kind: network.PlaceholderIdentityToken, Name: "token"}
	assert.Equal(t, network.ErrSecretMissing, errOf(r.Resolve(t.Context(), team, host, token)))

}

func TestABindingStaysUntilItIsChangedByName(t *testing.T) {
	r := newReplica(t, newStore())
	r.create(limited("a", "v", host))
	assert.Equal(t, map[string]string{"rotated": "today", secret.HostsKey: host}, r.update(withMetadata("rotated", "today")).Metadata)
	r.update(entries(0, 0))
	assert.Equal(t, network.ErrSecretRefused, r.resolveErr(team, "example.net", "a"))
	err := errOf(r.Update(t.Context(), team, entries(32, 1)))
	require.ErrorContains(t, err, "has 33 entries; use at most 32, counting the e2bnet.hosts")
	require.NotErrorIs(t, err, secret.ErrUnavailable)

	r.update(limited("a", "v", "example.net"))
	assert.NoError(t, r.resolveErr(team, "example.net", "a"))
	assert.Equal(t, network.ErrSecretRefused, r.resolveErr(team, host, "a"))
}

func TestARestrictedRuleGetsOnlyASecretThatIsBoundNow(t *testing.T) {
	r := newReplica(t, newStore())
	restricted := func() error {
		return errOf(r.Resolve(t.Context(), team, host, network.Placeholder{Kind: network.PlaceholderSecret, Name: "a", Restricted: true}))
	}
	r.create(limited("a", "v", host))
	require.NoError(t, restricted())
	require.NoError(t, r.Delete(t.Context(), team, "a"))
	r.create(spec("a", "v"))
	assert.Equal(t, network.ErrSecretRefused, restricted())
	assert.Equal(t, "v", r.value("a"))
}

// A list of hosts must mean what the same entries mean in allowOut.
func FuzzHostsMatchAsAllowOutDoes(f *testing.F) {
	f.Add("*.example.org, a.com", "x.y.example.org")
	f.Add("A.com.", "a.com:443")
	f.Add("*.bücher.example", "bücher.example")
	f.Fuzz(func(t *testing.T, list, host string) {
		r := newReplica(t, newStore())
		if errOf(r.Create(t.Context(), team, limited("a", "v", list))) != nil {
			return
		}
		config := network.Config{Egress: network.Egress{DenyOut: []string{network.AllTraffic}}}
		for entry := range strings.SplitSeq(list, ",") {
			if entry = strings.TrimSpace(entry); entry != "" {
				config.Egress.AllowOut = append(config.Egress.AllowOut, entry)
			}
		}
		if policy, err := network.E2B().Compile(config); err == nil {
			decision := policy.Decide(network.Destination{Addr: netip.MustParseAddrPort("203.0.113.7:443"), Host: host})
			require.Equal(t, decision.Allowed, r.resolveErr(team, host, "a") == nil)
		}
	})
}

func TestAChangeHoldsAtOnceHereAndInASecondElsewhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		here, elsewhere := newReplica(t, store), newReplica(t, store)
		state := func(r replica) string {
			value, err := r.Resolve(t.Context(), team, host, secretkit.Placeholder("token"))
			if err != nil {
				return err.Error()
			}
			return value.Reveal()
		}
		for _, step := range []struct {
			change func()
			want   string
		}{
			{func() { here.create(spec("token", "one")) }, "one"},
			{func() { here.update(spec("token", "two")) }, "two"},
			{func() { here.update(limited("token", "three", "example.net")) }, network.ErrSecretRefused.Error()},
			{func() { require.NoError(t, here.Delete(t.Context(), team, "token")) }, network.ErrSecretMissing.Error()},
		} {
			require.Equal(t, state(here), state(elsewhere)) // both now have it cached
			step.change()
			require.Equal(t, step.want, state(here))
			time.Sleep(time.Second)
			require.Equal(t, step.want, state(elsewhere))
		}
	})
}

func TestAWriteDuringAReadIsNotHiddenByTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		r := newReplica(t, store)
		r.create(spec("token", "old"))
		store.once(func() { r.update(spec("token", "new")) })
		require.Equal(t, "old", r.value("token"))
		require.Equal(t, "new", r.value("token"))
	})
}

func TestEachNameIsReadOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		r := newReplica(t, store)
		r.create(spec("token", "v"))
		store.afterGet = func(context.Context, string) error { time.Sleep(10 * time.Millisecond); return nil }
		errs := suite.Together(20, func(int) error {
			for end := time.Now().Add(2500 * time.Millisecond); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
				if err := r.resolveErr(team, host, "token"); err != nil {
					return err
				}
				assert.Equal(t, network.ErrSecretMissing, r.resolveErr(team, host, "missing"))
			}
			return nil
		})
		require.NoError(t, errors.Join(errs...))
		assert.EqualValues(t, 2*3, store.gets.Load())
	})
}

func TestAnOldValueIsNotServedWhileTheStoreFails(t *testing.T) {
	for name, fault := range map[string]func(context.Context, string) error{
		"down":                      func(context.Context, string) error { return errFault },
		"hung":                      func(ctx context.Context, _ string) error { <-ctx.Done(); return ctx.Err() },
		"slow, ignoring a deadline": func(context.Context, string) error { time.Sleep(2 * time.Second); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			store := newStore()
			r := newReplica(t, store)
			r.create(spec("token", "v"))
			r.value("token")
			store.afterGet = fault
			time.Sleep(time.Second)
			start := time.Now()
			for _, err := range suite.Together(50, func(int) error { return r.resolveErr(team, host, "token") }) {
				require.ErrorIs(t, err, secret.ErrUnavailable, name)
			}
			assert.LessOrEqual(t, time.Since(start), 2*time.Second, name)
			assert.EqualValues(t, 2, store.gets.Load(), name)

			store.afterGet = nil
			time.Sleep(100 * time.Millisecond)
			assert.Equal(t, "v", r.value("token"))
		})
	}
}

func TestACanceledRequestDoesNotFailOthers(t *testing.T) {
	store := newStore()
	r := newReplica(t, store)
	r.create(spec("token", "v"))
	ctx, cancel := context.WithCancel(t.Context())
	store.afterGet = func(ctx context.Context, _ string) error { cancel(); return ctx.Err() }
	_, _ = r.Resolve(ctx, team, host, secretkit.Placeholder("token"))
	assert.Equal(t, "v", r.value("token"))
}

func TestOneTeamsHungReadsDelayNoOtherTeam(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		r := newReplica(t, store)
		r.create(spec("token", "v"))
		var hung atomic.Int32
		store.afterGet = func(ctx context.Context, asking string) error {
			if asking != team {
				hung.Add(1)
				<-ctx.Done()
			}
			return ctx.Err()
		}
		start := time.Now()
		var flood sync.WaitGroup
		for i := range 500 {
			flood.Go(func() { assert.ErrorIs(t, r.resolveErr("blue", host, fmt.Sprint("n", i)), secret.ErrUnavailable) })
		}
		synctest.Wait()
		assert.EqualValues(t, 1, hung.Load(), "a team holds one connection")
		assert.Equal(t, "v", r.value("token"))
		assert.Zero(t, time.Since(start))
		flood.Wait()
		assert.LessOrEqual(t, time.Since(start), 5*time.Second)
	})
}

func TestManyMissingNamesDisplaceOnlyTheirOwnTeams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		r := newReplica(t, store)
		r.create(spec("token", "v"))
		r.value("token")
		for i := range 2 * secret.MaxCached {
			require.Equal(t, network.ErrSecretMissing, r.resolveErr("blue", host, fmt.Sprint("n", i)))
		}
		assert.Equal(t, secret.MaxCached, r.Cached())
		before := store.gets.Load()
		r.value("token")
		assert.Equal(t, before, store.gets.Load())

		time.Sleep(2 * time.Second)
		r.value("token")
		assert.Equal(t, 1, r.Cached())
	})
}
