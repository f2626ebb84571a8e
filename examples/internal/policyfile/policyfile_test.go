package policyfile_test

import (
	"bytes"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/internal/netns/internet"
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
		if file.Format == policyfile.List {
			require.Equal(t, []string{network.AllTraffic}, file.Config.Egress.DenyOut)
		}
	})
}

func TestAFileOpensEverythingOnlyBySayingSo(t *testing.T) {
	unlisted := network.Destination{Addr: netip.MustParseAddrPort("198.51.100.9:443")}
	for text, open := range map[string]bool{
		`{}`: false, `{"allowOut":[]}`: false, `{"allowOut":[],"denyOut":[]}`: false, `{"denyOut":null}`: false,
		`{"allowOut":["203.0.113.10"]}`: false, `{"allowOut":["a.com"],"allow_internet_access":true}`: false,
		`{"rules":{"a.com":[]}}`: false, `{"network":{}}`: false, `{"sandboxID":"a","state":"running"}`: false,
		`{"templateID":"a","allowedHosts":["a.com"]}`: false, `{"network":{},"policy":{"denyOut":["0.0.0.0/0"]}}`: false,
		`{"sandbox":{"network":{"denyOut":["0.0.0.0/0"]}}}`: false, `{"allowOut":["203.0.113.10"],"denyOut":[]}`: false,
		`{"sandboxID":"a","allowInternetAccess":true,"denyOut":["0.0.0.0/0"]}`: false,

		`{"denyOut":[]}`: true, `{"allow_internet_access":true}`: true, `{"denyOut":["203.0.113.7"]}`: true, "0.0.0.0/0": true,
	} {
		file, err := policyfile.ReadClosed(strings.NewReader(text), profile)
		require.NoError(t, err, text)
		policy, _ := profile.Compile(file.Config)
		assert.Equal(t, open, file.Invalid == nil && policy.Decide(unlisted).Allowed, text)

		_, err = policyfile.ReadCeiling(write(t, text), profile)
		assert.Equal(t, open, err == nil, "as a ceiling, %s: %v", text, err)
	}
}

func write(t *testing.T, text string) (path string) {
	path = filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestTheResponseToAGetIsReadAsWhatItSays(t *testing.T) {
	const sandbox = `"sandboxID":"a","templateID":"base","networkStatus":"enforced","metadata":{"denyOut":"x"},`
	const effective = `"effectiveNetwork":{"allowOut":["a.com"],"denyOut":["0.0.0.0/0"]}`
	for _, text := range []string{
		`{` + sandbox + `"allowInternetAccess":false,"network":{"allowOut":["a.com"],"allowPublicTraffic":false}}`,
		`{` + sandbox + `"allowInternetAccess":null,"network":{"allowOut":["a.com","b.com"],"denyOut":["0.0.0.0/0"]},` + effective + `}`,
		`{` + sandbox + effective + `}`,
		`{` + effective + `}`,
		`{"allowInternetAccess":false,"allowOut":["a.com"]}`,
	} {
		file, err := policyfile.Read(strings.NewReader(text), profile)
		require.NoError(t, err)
		require.Nil(t, file.Invalid, text)
		policy, err := profile.Compile(file.Config)
		require.NoError(t, err)
		for host, allowed := range map[string]bool{"a.com": true, "b.com": false} {
			assert.Equal(t, allowed, policy.Decide(network.Destination{Host: host, Addr: netip.MustParseAddrPort("203.0.113.7:443")}).Allowed, text)
		}
	}
}

func TestAListHasNoHeadings(t *testing.T) {
	for text, want := range map[string]string{
		"allow\na.com\ndeny\nb.com":          `line 3: "deny" looks like a heading`,
		"[allow]\na.com\n\n[deny]\nb.com":    `line 4: "[deny]" looks like a heading`,
		"a.com\nBlocked:\nb.com":             `line 2: "Blocked:" looks like a heading`,
		"a.com\ngesperrt\nb.com":             `line 2: "gesperrt" looks like a heading`,
		"a.com\n## Blocked hosts\n\nb.com":   `line 2: "## Blocked hosts" looks like a heading`,
		"# ads\n0.0.0.0 ads.example.net":     "hosts file",
		"a\x00.\x00c\x00o\x00m\x00":          "UTF-16",
		"# deny all else\na.com\n# blocked":  "",
		"# blocked\n# b.com\na.com\nmirror.": "",
	} {
		file, err := policyfile.Read(strings.NewReader(text), profile)
		require.NoError(t, err)
		if want == "" {
			assert.Nil(t, file.Invalid, text)
		} else if assert.NotNil(t, file.Invalid, text) {
			assert.ErrorContains(t, file.Invalid, want)
		}
	}
}

func TestACeilingThatLeftNoEntryAllowsNone(t *testing.T) {
	file, err := policyfile.Read(strings.NewReader(`{"network":{"allowOut":["a.com"],"denyOut":["0.0.0.0/0"]},"effectiveNetwork":{"denyOut":["0.0.0.0/0"]}}`), profile)
	require.NoError(t, err)
	require.Nil(t, file.Invalid)
	assert.Empty(t, file.Config.Egress.AllowOut)
}

func TestExtendLosesNothing(t *testing.T) {
	const rules = `"rules":{"a.com":[{"transform":{"headers":{"X-Key":"<a&b>"}}}]}`
	for text, want := range map[string]string{
		"# web\r\na.com":     "# web\r\na.com\r\nb.com\r\n",
		"a.com\n# Blocked\n": "a.com\n# Blocked\n# These are allowed.\nb.com\n",
		`{` + rules + `,"allowOut":["a.com"],"denyOut":["0.0.0.0/0"]}`:         `{` + rules + `,"allowOut":["a.com","b.com"],"denyOut":["0.0.0.0/0"]}`,
		`{"templateID":"a","network":{"denyOut":["203.0.113.7"]},"timeout":5}`: `{"templateID":"a","network":{"denyOut":["203.0.113.7","0.0.0.0/0"],"allowOut":["b.com"]},"timeout":5}`,
		`{"effectiveNetwork":{"allowOut":[],"denyOut":["0.0.0.0/0"]}}`:         `{"effectiveNetwork":{"allowOut":["b.com"],"denyOut":["0.0.0.0/0"]}}`,
	} {
		file, err := policyfile.ReadClosed(strings.NewReader(text), profile)
		require.NoError(t, err)
		got, err := file.Extend([]string{"b.com"})
		require.NoError(t, err)
		if file.Format != policyfile.List {
			got = bytes.Join(bytes.Fields(got), nil)
		}
		assert.Equal(t, want, string(got))
	}
}

func TestCertificatesAreReadHoweverTheyWereExported(t *testing.T) {
	certificate, root, err := internet.Certificate("a.test")
	require.NoError(t, err)
	text, der := string(root), string(certificate.Certificate[0])
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	require.NoError(t, err)
	for saved, count := range map[string]int{
		text: 1, der: 1, wide: 1, "  " + strings.ReplaceAll(text, "\n", "\n  "): 1,
		"\ufeff" + text + "\ufeff" + text: 2, strings.TrimSpace(text) + text: 2,
	} {
		certificates, err := policyfile.ReadCertificates(write(t, saved))
		require.NoError(t, err, "%q", saved)
		require.Len(t, certificates, count)
		assert.Equal(t, der, string(certificates[count-1].Raw))
	}
	for saved, want := range map[string]string{
		"": "holds no certificate", "-----BEGIN PKCS7-----\n": "PKCS #7", wide[2:]: "UTF-16", text + text[:200]: "PEM block 2",
	} {
		path := write(t, saved)
		_, err := policyfile.ReadCertificates(path)
		assert.ErrorContains(t, err, path)
		assert.ErrorContains(t, err, want)
	}
}
