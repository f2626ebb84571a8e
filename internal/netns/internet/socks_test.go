package internet

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzSOCKSNeedsThePassword(f *testing.F) {
	const credentials = "\x02me\x04word"
	var zone Zone
	zone.Set("a.example", "203.0.113.9")
	good := "\x05\x01\x02\x01" + credentials + "\x05\x01\x00\x03\x09a.example\x01\xbb"
	target, ok := greetSOCKS(strings.NewReader(good), io.Discard, "me", "word", &zone)
	require.True(f, ok)
	require.Equal(f, "203.0.113.9:443", target.String())

	f.Add(good)
	f.Add(strings.Replace(good, "word", "ward", 1))
	f.Fuzz(func(t *testing.T, input string) {
		if _, ok := greetSOCKS(strings.NewReader(input), io.Discard, "me", "word", &zone); ok {
			require.Contains(t, input, credentials)
		}
	})
}
