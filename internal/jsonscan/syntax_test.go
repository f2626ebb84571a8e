package jsonscan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
)

func TestSyntaxErrorsGiveThePositionAndTheCause(t *testing.T) {
	for _, c := range []struct{ text, position, cause string }{
		{`{"a": [1,]}`, "line 1, column 10", "trailing comma"},
		{"{\r\n\"a\": 1,\r\n}", "line 3, column 1", "trailing comma"},
		{`{"a": 1},`, "line 1, column 9", "trailing comma"},
		{`{"a": [1,,2]}`, "line 1, column 10", "extra comma"},
		{"{\"a\": [\"x\"\n\"y\"]}", "line 2, column 1", "comma is missing"},
		{"{\"a\": 1 // why\n}", "line 1, column 9", "comment"},
		{`{/* why */}`, "line 1, column 2", "comment"},
		{"# why: because\n{\"a\": 1}", "line 1, column 1", "comment"},
		{"{\"a\": \"http://x/#y\"} // why", "line 1, column 22", "comment"},
		{"```json\n{\"a\": 1}\n```\n", "line 1, column 1", "Markdown"},
		{"\ufeff~~~\n{}\n~~~", "line 1, column 1", "Markdown"},
		{"Policy:\n\n```\n{}\n```", "line 1, column 1", "Markdown"},
		{"{}\n```", "line 2, column 1", "Markdown"},
		{"`{}`", "line 1, column 1", "Markdown"},
		{`{'a': 1}`, "line 1, column 2", "single quote"},
		{`'{"a": 1}'`, "line 1, column 1", "single quote"},
		{`{“a”: 1}`, "line 1, column 2", "curly quote"},
		{`{"a": ‘b’}`, "line 1, column 7", "curly quote"},
		{`{"a”: ["b"]}`, "line 1, column 9", "curly quote"},
		{"{\"a\": \"b”\n}", "line 1, column 10", "curly quote"},
		{`{"a": "b”}`, "line 1, column 11", "curly quote"},
		{`{"a": True}`, "line 1, column 7", "Python"},
		{`{"a": [False]}`, "line 1, column 8", "Python"},
		{`{"a": None}`, "line 1, column 7", "Python"},
		{"allowOut:\n  - example.com\n", "line 1, column 1", "YAML"},
		{"# why\r\n\r\nnetwork:\r\n  denyOut: []\r\n", "line 1, column 1", "YAML"},
		{"network: {denyOut: []}", "line 1, column 2", "YAML"},
		{"---\n{}", "line 1, column 2", "YAML"},
		{"- example.com\n", "line 1, column 2", "YAML"},
		{`{allowOut: []}`, "line 1, column 2", "double quotes"},
		{`{"a": [10.0.0.1]}`, "line 1, column 12", "double quotes"},
		{"{\"a\":\u00a01}", "line 1, column 6", "U+00A0"},
		{"{\"a\": \"b\nc\"}", "line 1, column 9", "line break"},
		{`{"a": "it\'s"}`, "line 1, column 11", "backslash"},
		{`{"a": [1`, "line 1, column 9", "ends too soon"},
		{`{} {}`, "line 1, column 4", "send one object"},
		{`{"a": [1}`, "line 1, column 9", "invalid character '}'"},
	} {
		_, err := jsonscan.Parse([]byte(c.text))
		assert.ErrorContains(t, err, c.position+":", c.text)
		assert.ErrorContains(t, err, c.cause, c.text)
	}
}

func TestSyntaxErrorsQuoteNoPartOfASecret(t *testing.T) {
	for _, text := range []string{
		`{"password": ZZZ}`, `{"password": truZZZ}`, `{"password": 12ZZZ}`, `{"password": 'ZZZ'}`, `{"password": "Z\ZZ"}`,
		`{"password": "Z\u12ZZ"}`, `{"password": "Z"ZZ"}`, `{"password" ZZZ}`, `{"password": $ZZZ}`, "password: ZZZ",
	} {
		_, err := jsonscan.Parse([]byte(text))
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "Z", text)
		assert.NotContains(t, err.Error(), "$", text)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{`{"a": [1,]}`, `{"a”: "\x"}`, "# a\nb: c", `{"a": True}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := jsonscan.Parse(text); err != nil {
			require.Less(t, len(err.Error()), 200)
		}
	})
}
