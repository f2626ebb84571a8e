package policyfile_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/network"
)

var profile = network.Profile{Features: network.E2B().Features | policyfile.Extensions}

func TestAListIsReadHoweverItWasSaved(t *testing.T) {
	for name, text := range map[string]string{
		"Windows":          "\ufeffa.com\r\n\r\n@go # modules\r\n",
		"UTF-16":           "\xff\xfea\x00.\x00c\x00o\x00m\x00\n\x00@\x00g\x00o\x00",
		"two files in one": "\ufeff# web\na.com\n\ufeff# modules\n\ufeff@go\n",
		"a no-break space": "a.com\u00a0# web\n\u00a0@go",
	} {
		file, err := policyfile.Read(strings.NewReader(text), profile)
		require.NoError(t, err, name)
		assert.Nil(t, file.Invalid, name)
		assert.Equal(t, []string{"a.com", "@go"}, file.Config.Egress.AllowOut, name)
		assert.Equal(t, []string{network.AllTraffic}, file.Config.Egress.DenyOut, name)
	}
}

func TestAMistakeIsReportedInTheFilesOwnFormat(t *testing.T) {
	for text, want := range map[string]string{
		"a.com\n// b.com\n":          `line 2: "// b.com"`,
		"a.com\n\nb.com:\n":          `line 3: "b.com:"`,
		"# web\nallowOut:\n- a.com":  "malformed JSON",
		"Try this\n```json\n{}\n```": "malformed JSON",
		"\ufeff\n":                   "empty",
	} {
		file, err := policyfile.Read(strings.NewReader(text), profile)
		require.NoError(t, err, text)
		if assert.NotNil(t, file.Invalid, text) {
			assert.ErrorContains(t, file.Invalid, want, text)
		}
	}
}

// A file that is accepted compiles, and a list never leaves other destinations open.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{"a.com # web\n[2001:db8::1]:22\r\n", `{"allowOut":["1.1.1.1"]}`, `{"templateID":"a","network":{}}`, "\xff\xfe#\x00", "a:\n- b"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		file, err := policyfile.Read(bytes.NewReader(body), profile)
		require.NoError(t, err)
		if file.Invalid != nil {
			require.NotEmpty(t, file.Invalid.Problems)
			return
		}
		_, err = profile.Compile(file.Config)
		require.NoError(t, err)
		if file.List != nil {
			require.Equal(t, []string{network.AllTraffic}, file.Config.Egress.DenyOut)
		}
	})
}
