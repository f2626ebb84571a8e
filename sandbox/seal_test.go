package sandbox_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/hookstore"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func sealedWith(letters ...string) func(*sandbox.Options) {
	return func(o *sandbox.Options) {
		o.SealKeys = nil
		for _, letter := range letters {
			o.SealKeys = append(o.SealKeys, network.NewSecret(strings.Repeat(letter, 32)))
		}
	}
}

func (p *platform) createWithSecrets() sandbox.Ref {
	secret := network.NewSecret("hunter2")
	p.runtime.Instance.EnvdToken = secret
	return p.create(func(s *sandbox.Spec) {
		s.Network.Egress = network.Egress{
			Rules: map[string][]network.Rule{"a.com": {{Transform: &network.Transform{Headers: map[string]network.Secret{"X": secret}}}}},
			Proxy: &network.Proxy{Address: "p.com:1", Username: "u", Password: secret},
		}
	})
}

func (p *platform) stored(ref sandbox.Ref) sandbox.Sandbox {
	sb, err := p.store.Get(p.t.Context(), ref.ID)
	require.NoError(p.t, err)
	return sb
}

func secretsIn(t *testing.T, sb sandbox.Sandbox) int {
	text, err := json.Marshal(sb)
	require.NoError(t, err)
	return strings.Count(string(text)+string(sb.Sealed), "hunter2")
}

func TestSealingHidesSecretsFromTheStoreAlone(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.createWithSecrets()
		require.NoError(t, p.pause(ref))
		require.NoError(t, p.resume(ref))
		guest, _ := p.runtime.Guest(ref.ID)
		assert.Zero(t, secretsIn(t, p.stored(ref)))
		assert.Equal(t, 3, secretsIn(t, p.get(ref)))
		assert.Equal(t, p.get(ref).Network, guest.Network)
	}, sealedWith("a"))
}

func TestAWrongKeyIsAnErrorAndNeverAnEmptiedPolicy(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref, other := p.createWithSecrets(), p.createWithSecrets()
		before := p.stored(ref)
		for _, wrong := range []*sandbox.Service{p.another(sealedWith("b")), p.another(sealedWith())} {
			_, err := wrong.Get(t.Context(), ref)
			require.ErrorContains(t, err, "add that key")
			require.ErrorIs(t, deny(t.Context(), wrong, ref, "1.1.1.1"), sandbox.ErrUnreadable)
		}
		require.ErrorIs(t, p.another(sealedWith("b")).Reseal(t.Context()), sandbox.ErrUnreadable)
		assert.Equal(t, before, p.stored(ref))

		swapped := p.stored(other)
		swapped.Sealed = before.Sealed
		_, err := p.store.Update(t.Context(), swapped)
		require.NoError(t, err)
		_, err = p.Get(t.Context(), other)
		assert.ErrorContains(t, err, "another record's")
	}, sealedWith("a"))
}

func TestResealMovesRecordsToTheFirstKey(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.createWithSecrets()
		require.NoError(t, p.another(sealedWith("a")).Reseal(t.Context()))
		assert.Zero(t, secretsIn(t, p.stored(ref)))
		require.NoError(t, p.another(sealedWith("b", "a")).Reseal(t.Context()))
		sb, err := p.another(sealedWith("b")).Get(t.Context(), ref)
		require.NoError(t, err)
		assert.Equal(t, 3, secretsIn(t, sb))
	})
}

func TestRunSealsWhatWasStoredInPlainText(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		plain, later := p.createWithSecrets(), p.createWithSecrets()
		require.NoError(t, p.pause(plain))
		p.rewrite(later, func(sb *sandbox.Sandbox) { sb.Format = 1000 })
		time.Sleep(time.Second)
		for range 300 { // newer ones, and more than one step reads
			p.create()
		}
		p.Service = p.another(sealedWith("b"))
		rotated := p.createWithSecrets()
		untouched := []sandbox.Sandbox{p.stored(later), p.stored(rotated)}

		p.options.Store = p.store
		p.Service = p.another(sealedWith("a", "b"))
		recovers := time.Now().Add(10 * time.Second)
		p.store.Hook = func(call hookstore.Call, do func() error) error {
			if call.Method == "Update" && time.Now().Before(recovers) {
				return errFault
			}
			return do()
		}
		defer p.run()()
		time.Sleep(time.Minute)
		assert.Zero(t, secretsIn(t, p.stored(plain)))
		sb, err := p.Get(t.Context(), plain)
		require.NoError(t, err)
		assert.Equal(t, 3, secretsIn(t, sb))
		assert.Equal(t, untouched, []sandbox.Sandbox{p.stored(later), p.stored(rotated)})
	})
}

func TestARecordOfALaterFormatIsLeftAlone(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		ref := p.create()
		later := p.stored(ref)
		later.Format = 1000
		_, err := p.store.Update(t.Context(), later)
		require.NoError(t, err)
		require.ErrorIs(t, p.Kill(t.Context(), ref), sandbox.ErrUnreadable)
		p.requireInStep(sandbox.Running)
	})
}

func TestRecordsShowNoSecretToFmtOrSlog(t *testing.T) {
	onPlatform(t, func(t *testing.T, p *platform) {
		sb := p.get(p.createWithSecrets())
		spec := sandbox.Spec{Network: sb.Network, Env: map[string]network.Secret{"A": sb.Instance.EnvdToken}}
		options := sandbox.Options{SealKeys: []network.Secret{sb.Instance.EnvdToken}}
		for _, value := range []any{sb, &sb, sb.Instance, spec, options, p.runtime.Guests()[0]} {
			var out strings.Builder
			fmt.Fprintf(&out, "%v %+[1]v %#[1]v", value)
			slog.New(slog.NewJSONHandler(&out, nil)).Info("", "v", value)
			assert.NotContains(t, out.String(), "hunter2", "%T", value)
		}
	})
}
