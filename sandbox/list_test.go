package sandbox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestTheMemoryStorePassesTheSuite(t *testing.T) {
	sandboxtest.TestStore(t, func(*testing.T) sandbox.Store { return sandbox.NewMemoryStore() })
}

func TestListFiltersAndPages(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		add := func(id, owner, template, user string) sandbox.Ref {
			time.Sleep(time.Second)
			return p.create(func(s *sandbox.Spec) {
				s.ID, s.Owner, s.TemplateID, s.Metadata = id, owner, template, map[string]string{"user": user}
			})
		}
		add("a", "red", "base", "x")
		b := p.get(add("b", "red", "gpu", ""))
		require.NoError(t, p.pause(add("c", "red", "base", "x")))
		add("d", "blue", "base", "x")
		p.once(sandboxtest.CallStop, fail)
		require.Error(t, p.Kill(t.Context(), add("e", "red", "base", "x")))

		for want, q := range map[string]sandbox.Query{
			"cba":  {Owner: "red"},
			"dcba": {AnyOwner: true},
			"abc":  {Owner: "red", OldestFirst: true},
			"ba":   {Owner: "red", States: []sandbox.State{sandbox.Running, sandbox.Stopping}},
			"ca":   {Owner: "red", Metadata: map[string]string{"user": "x"}},
			"":     {Owner: "red", Metadata: map[string]string{"absent": ""}},
			"b":    {Owner: "red", Template: "gpu"},
			"cb":   {Owner: "red", StartedAfter: b.StartedAt},
			"bc":   {Owner: "red", StartedAfter: b.StartedAt, OldestFirst: true},
			"a":    {Owner: "red", After: b.Cursor()},
			"c":    {Owner: "red", After: b.Cursor(), OldestFirst: true},
		} {
			var ids strings.Builder
			for sb, err := range p.List(t.Context(), q) {
				require.NoError(t, err)
				ids.WriteString(sb.ID)
			}
			assert.Equal(t, want, ids.String(), "%+v", q)
		}

		first := func(q sandbox.Query) error {
			for _, err := range p.List(t.Context(), q) {
				return err
			}
			return nil
		}
		require.ErrorContains(t, first(sandbox.Query{}), "Query.Owner")
		p.store.Hook = hookstore.Failing("", errFault)
		require.ErrorIs(t, first(sandbox.Query{Owner: "red"}), sandbox.ErrUnavailable)
	})
}

func TestANodeThatRestartsFindsTheSandboxesThatMayBeArriving(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		listed := func(q sandbox.Query) (states []sandbox.State) {
			for sb, err := range p.List(t.Context(), q) {
				require.NoError(t, err)
				states = append(states, sb.State)
			}
			return states
		}
		node := sandbox.Query{AnyOwner: true, HandlePrefix: "node-1/"}
		p.runtime.Instance.Handle = "node-2/vm"
		p.once(sandboxtest.CallStart, func() error {
			assert.Equal(t, []sandbox.State{sandbox.Starting}, listed(node))
			assert.Empty(t, listed(sandbox.Query{Owner: "red"}))
			return nil
		})
		ref := p.create()
		assert.Empty(t, listed(node))
		require.NoError(t, p.pause(ref))
		p.once(sandboxtest.CallResume, func() error {
			assert.Equal(t, []sandbox.State{sandbox.Resuming}, listed(node), "it may wake on another node")
			return nil
		})
		require.NoError(t, p.resume(ref))
	})
}
