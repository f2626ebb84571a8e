package seal

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

// FuzzOpen checks that sealed bytes open only if they are intact, and under their own label.
func FuzzOpen(f *testing.F) {
	ring, err := NewRing([]network.Secret{network.NewSecret(strings.Repeat("a", 32)), network.NewSecret(strings.Repeat("b", 32))})
	require.NoError(f, err)
	f.Add("label", []byte("plain"), uint8(0), []byte{})
	f.Add("", []byte{}, uint8(keyIDBytes), []byte{1})
	f.Fuzz(func(t *testing.T, label string, plain []byte, keep uint8, tail []byte) {
		sealed, err := ring[1:].Seal(label, plain)
		require.NoError(t, err)
		require.False(t, ring.IsCurrent(sealed))
		opened, err := ring.Open(label, sealed)
		require.NoError(t, err)
		require.Equal(t, string(plain), string(opened))

		_, err = ring.Open(label+"x", sealed)
		require.ErrorIs(t, err, ErrDamaged)
		_, err = ring[:1].Open(label, sealed)
		require.ErrorIs(t, err, ErrUnknownKey)
		changed := append(bytes.Clone(sealed[:min(int(keep), len(sealed))]), tail...)
		_, err = ring.Open(label, changed)
		require.Equal(t, bytes.Equal(changed, sealed), err == nil)
	})
}
