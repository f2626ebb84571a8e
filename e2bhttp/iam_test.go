package e2bhttp_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/sandbox"
)

func withIAM(iam string) string { return `{"templateID":"base","iam":` + iam + `}` }

func iamWithTokens(n int) string {
	tokens := make([]string, n)
	for i := range tokens {
		tokens[i] = fmt.Sprintf(`"t%d":{"audience":"a","tokenType":"JWT-SVID"}`, i)
	}
	return `{"tokens":{` + strings.Join(tokens, ",") + `}}`
}

// specSpy keeps the Spec of the latest start.
type specSpy struct {
	sandbox.Runtime
	spec sandbox.Spec
}

func (s *specSpy) Start(ctx context.Context, sb sandbox.Sandbox, spec sandbox.Spec) (sandbox.Instance, error) {
	s.spec = spec
	return s.Runtime.Start(ctx, sb, spec)
}

func TestIAMIsKeptAndStillReachesTheRuntimeAsText(t *testing.T) {
	const iam = `{ "tokens": {"aws": {"audience":" sts é","tokenType":"JWT-SVID","later":1}, "AWS":{"audience":"b","tokenType":"JWT-SVID"}}, "later":[] }`
	spy := &specSpy{}
	api := newAPI(t, func(s *setup) { spy.Runtime, s.sandboxes.Runtime = s.sandboxes.Runtime, spy })
	path := api.create(withIAM(iam))
	assert.Equal(t, iam, spy.spec.Extra["iam"].Reveal())

	api.send("PUT "+path+"/network", `{"iam":`+iamWithTokens(1)+`}`).want(400)
	api.send("PUT "+path+"/network", `{}`).want(204)
	api.send("POST "+path+"/pause", "").want(204)
	api.send("POST "+path+"/connect", `{"timeout":60,"iam":`+iamWithTokens(1)+`}`).want(201)
	assert.Equal(t, map[string]sandbox.IdentityToken{
		"aws": {Audience: " sts é", Type: "JWT-SVID"}, "AWS": {Audience: "b", Type: "JWT-SVID"},
	}, api.records()[0].IAM.Tokens)
}

func TestInvalidIAMNamesTheFieldAndCreatesNothing(t *testing.T) {
	api, long := newAPI(t), strings.Repeat("x", 4097)
	for iam, field := range map[string]string{
		iamWithTokens(6): `iam.tokens`,
		`{"tokens":{"":{"audience":"a","tokenType":"JWT-SVID"}}}`:             `iam.tokens[""]`,
		`{"tokens":{"a":{"audience":"","tokenType":"JWT-SVID"}}}`:             `iam.tokens["a"].audience`,
		`{"tokens":{"a":{"audience":"` + long + `","tokenType":"JWT-SVID"}}}`: `iam.tokens["a"].audience`,
		`{"tokens":{"a":{"audience":"a","tokenType":"jwt"}}}`:                 `iam.tokens["a"].tokenType`,
		`{"tokens":{"a":{"audience":"a"}}}`:                                   `iam.tokens["a"].tokenType`,
		`{"tokens":{"a":null}}`:                                               `iam.tokens["a"].audience`,
		`{"tokens":{"a":{"audience":["a"],"tokenType":"JWT-SVID"}}}`:          `iam`,
		`{"tokens":[]}`: `iam`,
		`"aws"`:         `iam`,
	} {
		assert.Equal(t, field, api.send("POST /v2/sandboxes", withIAM(iam)).want(400).failure().Problems[0].Field, "%.80s", iam)
	}
	api.send("POST /sandboxes", withIAM(strings.Replace(iamWithTokens(1), "t0", long, 1))).want(400)
	api.send("POST /sandboxes", `{"templateID":"base","iam":{},"IAM":`+iamWithTokens(1)+`}`).want(400)
	api.requireEmpty()
	for _, iam := range []string{`null`, `{}`, `{"tokens":null}`, iamWithTokens(0), iamWithTokens(5)} {
		api.create(withIAM(iam))
	}
}

func FuzzIAM(f *testing.F) {
	f.Add(iamWithTokens(2))
	f.Add(`{"tokens":{"a":{"audience":1e999}}}`)
	f.Fuzz(func(t *testing.T, iam string) {
		api := newAPI(t)
		if created := api.send("POST /sandboxes", withIAM(iam)); created.Code != 400 {
			created.want(201)
			tokens := api.records()[0].IAM.Tokens
			require.LessOrEqual(t, len(tokens), 5)
			for name, token := range tokens {
				require.True(t, name != "" && token.Audience != "" && token.Type == "JWT-SVID")
			}
		}
	})
}
