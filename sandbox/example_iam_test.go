package sandbox_test

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log"
	"strings"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// claims are those that a JWT-SVID requires.
type claims struct {
	Subject  string `json:"sub"`
	Audience string `json:"aud"`
	Expiry   int64  `json:"exp"`
}

// mint signs a JWT. A real host would use a JWT library, or ask its SPIFFE server.
func mint(key *rsa.PrivateKey, c claims) (network.Secret, error) {
	payload, err := json.Marshal(c)
	if err != nil {
		return network.Secret{}, err
	}
	encode := base64.RawURLEncoding.EncodeToString
	text := encode([]byte(`{"alg":"RS256","typ":"JWT"}`)) + "." + encode(payload)
	digest := sha256.Sum256([]byte(text))
	signature, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:])
	return network.NewSecret(text + "." + encode(signature)), err
}

// The host mints identity tokens in the gateway's ResolvePlaceholder.
func ExampleIAM_Token() {
	ctx := context.Background()
	signingKey, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		log.Fatal(err)
	}
	// A Runtime gets the record with each call. It keeps a copy until Stop, so that
	// no request has to read the Store.
	var (
		mu      sync.Mutex
		records = map[string]sandbox.Sandbox{}
	)
	runtime := &sandboxtest.Runtime{Before: func(_ context.Context, call sandboxtest.Call, sb sandbox.Sandbox) error {
		mu.Lock()
		defer mu.Unlock()
		if records[sb.ID] = sb; call == sandboxtest.CallStop {
			delete(records, sb.ID)
		}
		return nil
	}}
	gateway := egress.Options{
		ResolvePlaceholder: func(_ context.Context, sandboxID string, p network.Placeholder) (network.Secret, error) {
			mu.Lock()
			sb := records[sandboxID]
			mu.Unlock()
			token, err := sb.IAM.Token(p)
			if err != nil {
				return network.Secret{}, err
			}
			// This runs for each request. Cache the token until shortly before it expires.
			return mint(signingKey, claims{
				Subject:  fmt.Sprintf("spiffe://example.com/owner/%x/sandbox/%s", sb.Owner, sb.ID), // in hex, because an owner can be any text
				Audience: token.Audience, Expiry: time.Now().Add(5 * time.Minute).Unix(),
			})
		},
	}

	sandboxes, err := sandbox.NewService(sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: runtime, Profile: network.E2B()})
	if err != nil {
		log.Fatal(err)
	}
	sb, err := sandboxes.Create(ctx, sandbox.Spec{
		ID: "sb1", Owner: "red", TemplateID: "base", Timeout: time.Minute,
		IAM: sandbox.IAM{Tokens: map[string]sandbox.IdentityToken{"vault": {Audience: "vault.example.com", Type: sandbox.TokenTypeJWTSVID}}},
	})
	if err != nil {
		log.Fatal(err)
	}

	// The gateway makes this call for a header rule with ${e2b.identity.tokens.vault}.
	jwt, err := gateway.ResolvePlaceholder(ctx, sb.ID, network.Placeholder{Kind: network.PlaceholderIdentityToken, Name: "vault"})
	if err != nil {
		log.Fatal(err)
	}
	var sent claims
	payload := base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(strings.Split(jwt.Reveal(), ".")[1]))
	if err := json.NewDecoder(payload).Decode(&sent); err != nil {
		log.Fatal(err)
	}
	fmt.Println(sent.Subject, sent.Audience)
	// Output: spiffe://example.com/owner/726564/sandbox/sb1 vault.example.com
}
