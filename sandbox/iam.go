package sandbox

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// TokenTypeJWTSVID is the only type of identity token: a JWT as SPIFFE defines it.
const TokenTypeJWTSVID = "JWT-SVID"

const (
	maxIdentityTokens = 5
	// maxIdentityBytes limits a name and an audience, which are stored in each record.
	maxIdentityBytes = 4096
)

// IAM is a sandbox's workload identity, the "iam" field of a create. It never
// changes after the create. The host mints the tokens that it describes.
type IAM struct {
	// Tokens has at most five entries. A header rule refers to one as
	// ${e2b.identity.tokens.NAME}.
	Tokens map[string]IdentityToken `json:"tokens,omitempty"`
}

// IdentityToken describes a token that the host mints for a sandbox.
type IdentityToken struct {
	// Audience is the service that the token is for, exactly as the sandbox's owner
	// wrote it. The owner can choose any audience, so the token's subject must
	// identify the owner.
	Audience string `json:"audience"`
	// Type must be TokenTypeJWTSVID.
	Type string `json:"tokenType"`
}

// Token returns the token that a placeholder names, for the gateway's
// ResolvePlaceholder. It returns network.ErrSecretMissing if there is no such
// token, or if p is another kind of placeholder.
func (iam IAM) Token(p network.Placeholder) (IdentityToken, error) {
	token, ok := iam.Tokens[p.Name]
	if !ok || p.Kind != network.PlaceholderIdentityToken {
		return IdentityToken{}, network.ErrSecretMissing
	}
	return token, nil
}

// IsZero reports whether iam has no tokens.
func (iam IAM) IsZero() bool { return len(iam.Tokens) == 0 }

func (iam IAM) check() error {
	if iam.IsZero() {
		return nil
	}
	if len(iam.Tokens) > maxIdentityTokens {
		return invalid("iam.tokens", network.CodeLimit, "has %d tokens; give at most %d", len(iam.Tokens), maxIdentityTokens)
	}
	var problems []network.Problem
	add := func(field string, code network.Code, format string, args ...any) {
		problems = append(problems, network.Problem{Field: field, Code: code, Message: fmt.Sprintf(format, args...)})
	}
	for _, name := range slices.Sorted(maps.Keys(iam.Tokens)) {
		token, field := iam.Tokens[name], "iam.tokens["+quote.Short(name)+"]"
		if strings.TrimSpace(name) == "" {
			add(field, network.CodeRequired, `has no name; give it one, such as "aws"`)
		} else if len(name) > maxIdentityBytes {
			add(field, network.CodeLimit, "has a name of %d bytes; use at most %d", len(name), maxIdentityBytes)
		}
		if strings.TrimSpace(token.Audience) == "" {
			add(field+".audience", network.CodeRequired, `is missing; name the service that the token is for, such as "sts.amazonaws.com"`)
		} else if len(token.Audience) > maxIdentityBytes {
			add(field+".audience", network.CodeLimit, "has %d bytes; use at most %d", len(token.Audience), maxIdentityBytes)
		}
		if token.Type != TokenTypeJWTSVID {
			add(field+".tokenType", network.CodeInvalid, "is %s; write %q", quote.Short(token.Type), TokenTypeJWTSVID)
		}
	}
	if problems != nil {
		return &network.ValidationError{Problems: problems}
	}
	return nil
}

// checkRules keeps a restricted key from reading a token through a server of its own. For
// such a key's rules, the audience binds a token as "e2bnet.hosts" binds a secret.
func (iam IAM) checkRules(field string, rules map[string][]network.Rule) error {
	if iam.IsZero() {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(rules)) {
		for _, name := range slices.Sorted(maps.Keys(iam.Tokens)) {
			audience := iam.Tokens[name].Audience
			sendsToken := func(rule network.Rule) bool { return rule.Restricted && namesToken(rule, name) }
			if host := hostIn(key); slices.ContainsFunc(rules[key], sendsToken) && (host == "" || host != hostIn(audience)) {
				return invalid(field+"["+quote.Short(key)+"]", network.CodeInvalid,
					"uses the identity token %s, which a key with a scope can send only to the host of its audience, %s; write the rule for that host, or use a full key",
					quote.Short(name), quote.Short(audience))
			}
		}
	}
	return nil
}

func namesToken(rule network.Rule, name string) bool {
	placeholder := "${e2b." + string(network.PlaceholderIdentityToken) + "." + name + "}"
	return rule.Transform != nil && slices.ContainsFunc(slices.Collect(maps.Values(rule.Transform.Headers)), func(value network.Secret) bool {
		return strings.Contains(value.Reveal(), placeholder)
	})
}

// hostIn returns the host of a name, a URL or a request entry, or "" if it names no one host.
func hostIn(text string) string {
	if _, rest, isURL := strings.Cut(text, "://"); isURL {
		text = rest
	}
	authority, _, _ := strings.Cut(strings.TrimSpace(text), "/")
	return network.NormalizeHost(authority)
}
