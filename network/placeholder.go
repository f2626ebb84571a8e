package network

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
)

// Placeholder is a reference, inside a rule's header value, to a value that
// the platform holds: ${e2b.secrets.NAME} or ${e2b.identity.tokens.NAME}.
type Placeholder struct {
	Kind PlaceholderKind
	// Name is trimmed and lower-cased for a secret, and as written for a token.
	Name string
	// Restricted says that a restricted key wrote the rule, and so chose its server.
	// Refuse a secret that its owner has not bound to that server.
	Restricted bool
}

// PlaceholderKind says where a Placeholder's value is kept.
type PlaceholderKind string

// The kinds of Placeholder.
const (
	PlaceholderSecret        PlaceholderKind = "secrets"
	PlaceholderIdentityToken PlaceholderKind = "identity.tokens"
)

// A function that resolves placeholders returns or wraps these errors, so that the
// sandbox's owner can be told why a request failed.
var (
	// ErrSecretMissing means that no secret or identity token has the name.
	ErrSecretMissing = errors.New("the secret does not exist")
	// ErrSecretRefused means that the value must not be sent to the request's host.
	ErrSecretRefused = errors.New("the secret is not allowed for this host")
)

type requestHostKey struct{}

// WithRequestHost returns a context for resolving the placeholders of a request
// to host. An enforcer calls it, with a name in the form of [NormalizeHost].
func WithRequestHost(ctx context.Context, host string) context.Context {
	return context.WithValue(ctx, requestHostKey{}, host)
}

// RequestHost returns the name of the server that will receive a placeholder's
// value. It returns "" if ctx does not come from [WithRequestHost]. A secret that
// is limited to some hosts must then be refused.
func RequestHost(ctx context.Context) string {
	host, _ := ctx.Value(requestHostKey{}).(string)
	return host
}

const (
	placeholderStart   = "${e2b."
	maxSecretNameBytes = 128
)

// template is a header value: alternating text and placeholders.
type template []templatePart

type templatePart struct {
	text        Secret
	placeholder Placeholder // follows the text, unless it is zero
}

// parseTemplate's errors follow the words "the value has", and never quote the value.
func parseTemplate(value string) (template, error) {
	var parts template
	for from := 0; ; {
		start := strings.Index(value[from:], placeholderStart)
		if start < 0 {
			return append(parts, templatePart{text: NewSecret(value)}), nil
		}
		start += from
		from = start + len(placeholderStart)
		kind, rest := cutKind(value[from:])
		if kind == "" {
			continue
		}
		name, rest, closed := strings.Cut(rest, "}")
		if !closed {
			return nil, errors.New(`a placeholder that is not closed; end it with "}"`)
		}
		placeholder, err := newPlaceholder(kind, name)
		if err != nil {
			return nil, err
		}
		parts = append(parts, templatePart{text: NewSecret(value[:start]), placeholder: placeholder})
		value, from = rest, 0
	}
}

func cutKind(text string) (PlaceholderKind, string) {
	for _, kind := range []PlaceholderKind{PlaceholderSecret, PlaceholderIdentityToken} {
		if rest, ok := strings.CutPrefix(text, string(kind)+"."); ok {
			return kind, rest
		}
	}
	return "", text
}

func newPlaceholder(kind PlaceholderKind, name string) (Placeholder, error) {
	switch {
	case strings.Contains(name, "${"):
		return Placeholder{}, errors.New("a placeholder inside another; close the first before the second")
	case strings.TrimSpace(name) == "":
		return Placeholder{}, fmt.Errorf("a placeholder with no name; write ${e2b.%s.NAME}", kind)
	case kind != PlaceholderSecret:
		return Placeholder{Kind: kind, Name: name}, nil
	}
	name = strings.ToLower(strings.TrimSpace(name))
	switch {
	case len(name) > maxSecretNameBytes || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_-") != "":
		return Placeholder{}, errors.New("a bad secret name; use at most 128 letters, digits, '_' and '-'")
	case strings.HasPrefix(name, "sec_"):
		return Placeholder{}, errors.New(`a secret name that starts with "sec_", as IDs do; write the secret's name`)
	}
	return Placeholder{Kind: kind, Name: name}, nil
}

// placeholderLike finds an opening bracket or sign, two words and what follows each.
var placeholderLike = regexp.MustCompile(`(?i)([$%{(<]\s*)?\b(e2b(?:net)?|eb2|secrets?|identity)\s*([._:/-]+)\s*([a-z]*)(\.?)`)

// misspelledStart finds a fault in "e2b." itself, in lower case.
var misspelledStart = regexp.MustCompile(`\$\{\W*(?:e2b\W*|(?:e2.?|e.b|.?2b|2eb)\.)(secret|identit)`)

// misspelledPlaceholder returns the kind of placeholder that some text of t was
// meant to be, or "". A server would get that text in place of a credential.
func (t template) misspelledPlaceholder() PlaceholderKind {
	for _, part := range t {
		text := strings.ToLower(part.text.Reveal())
		if match := misspelledStart.FindStringSubmatch(text); match != nil && match[1] == "secret" {
			return PlaceholderSecret
		} else if match != nil {
			return PlaceholderIdentityToken
		}
		for _, match := range placeholderLike.FindAllStringSubmatch(text, -1) {
			opening, word, separator := match[1], match[2], match[3]
			if word[0] == 'e' && (opening != "" || separator == "." && match[5] == ".") {
				word = match[4]
			} else if !strings.HasPrefix(opening, "{") || separator != "." {
				continue
			}
			switch {
			case jsonscan.WithinEdits(word, "secrets", 2):
				return PlaceholderSecret
			case jsonscan.WithinEdits(word, "identity", 2), jsonscan.WithinEdits(word, "tokens", 1), word == "identitytokens", word == "iam":
				return PlaceholderIdentityToken
			}
		}
	}
	return ""
}

func (t template) hasPlaceholder() bool {
	return slices.ContainsFunc(t, func(part templatePart) bool { return part.placeholder.Kind != "" })
}

// expand fails as soon as the value has more than limit bytes. It does not look for
// placeholders in what resolve returns.
func (t template) expand(resolve func(Placeholder) (Secret, error), limit int) (string, error) {
	var value strings.Builder
	for _, part := range t {
		value.WriteString(part.text.Reveal())
		if part.placeholder.Kind == "" {
			continue
		}
		if resolve == nil {
			return "", errors.New("nothing resolves placeholders")
		}
		switch resolved, err := resolve(part.placeholder); {
		case err != nil:
			return "", fmt.Errorf("resolve placeholder: %w", err)
		case value.Len()+len(resolved.Reveal()) > limit:
			return "", ErrHeadersTooLarge
		case !httpguts.ValidHeaderFieldValue(resolved.Reveal()):
			return "", fmt.Errorf("a placeholder's value has a control character: %w", ErrSecretRefused)
		default:
			value.WriteString(resolved.Reveal())
		}
	}
	return value.String(), nil
}
