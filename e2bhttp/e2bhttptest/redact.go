package e2bhttptest

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	// credentialField also matches in text that is invalid or truncated JSON.
	credentialField = regexp.MustCompile(`(?i)"(?:\w*token|(?:api_?)?key)"\s*:\s*"([^"]+)`)
	e2bKey          = regexp.MustCompile(`e2b_[0-9a-fA-F]{16,}`)
)

// redactor keeps configured and observed credentials out of a report.
type redactor struct{ secrets []string }

func (r *redactor) add(secrets ...string) {
	for _, secret := range secrets {
		if secret != "" && !slices.Contains(r.secrets, secret) {
			r.secrets = append(r.secrets, secret)
		}
	}
	// Longest first, or a secret inside another would leave the rest visible.
	slices.SortFunc(r.secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
}

// collect finds the credentials in a response.
func (r *redactor) collect(body string) {
	const maxPerResponse = 200
	for _, match := range credentialField.FindAllStringSubmatch(body, maxPerResponse) {
		r.add(match[1])
	}
}

// line returns text with no credential, as one short line that is safe for a terminal.
func (r *redactor) line(text string) string {
	const hidden, mostBytes = "[redacted]", 700
	var pairs []string
	for _, secret := range r.secrets {
		pairs = append(pairs, secret, hidden)
	}
	text = e2bKey.ReplaceAllString(strings.NewReplacer(pairs...).Replace(text), hidden)
	if len(text) > mostBytes {
		text = text[:mostBytes] + "..."
	}
	return strings.TrimSpace(strings.Map(func(c rune) rune {
		if unicode.IsGraphic(c) {
			return c
		}
		return ' '
	}, text))
}
