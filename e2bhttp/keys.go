package e2bhttp

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

const (
	keyPrefix = "e2b_"
	keyDigits = 40
	// keyCleanupTimeout is how long a request goes on stopping a deleted key's sandboxes.
	keyCleanupTimeout = 5 * time.Second
)

func newKeyResponse(key apikey.Key, token network.Secret) wire.KeyDetail {
	shown := wire.Key{
		ID: key.ID, Token: token, Name: key.Name, Team: key.Team, CreatedAt: key.CreatedAt,
		Mask: wire.KeyMask{Prefix: keyPrefix, ValueLength: keyDigits, First: key.Mask.First, Last: key.Mask.Last},
	}
	return wire.KeyDetail{Key: shown, Scope: string(key.Scope), ExpiresAt: key.ExpiresAt, LastUsed: key.LastUsed}
}

// team returns the team that a request names, or else the caller's.
func (x *exchange) team(named string) (string, error) {
	team := cmp.Or(strings.TrimSpace(named), x.key.Team)
	if !x.key.MayManage(team) {
		return "", apikey.ErrForbidden
	}
	return team, nil
}

func (h *Handler) createKey(x *exchange) error {
	request, err := decodeCredential[wire.KeyRequest](x.body, "name, teamName, scope, expiresAt", "name", "teamName")
	if err != nil {
		return err
	}
	team, err := x.team(request.Team)
	if err != nil {
		return err
	}
	scope, scopeErr := parseScope(request.Scope)
	expiresAt, expiryErr := parseExpiry(request.ExpiresAt)
	if err := joinProblems(scopeErr, expiryErr); err != nil {
		return err
	}
	forbidRetry(x)
	key, token, err := h.keys.Create(x.r.Context(), apikey.Spec{Team: team, Name: request.Name, Scope: scope, ExpiresAt: expiresAt, Caller: &x.key})
	if err != nil {
		return err
	}
	return reply(x, http.StatusCreated, newKeyResponse(key, network.NewSecret(token)))
}

// parseScope rejects an empty scope, which an unset variable in a script produces.
// The key service rejects unknown ones.
func parseScope(text *string) (apikey.Scope, error) {
	if text == nil {
		return "", nil
	}
	if scope := apikey.Scope(strings.TrimSpace(*text)); scope != "" {
		return scope, nil
	}
	return "", invalidf("scope", network.CodeInvalid, "is empty; write %q, or leave it out for a full key", apikey.ScopeSandboxes)
}

func parseExpiry(text *string) (time.Time, error) {
	if text == nil {
		return time.Time{}, nil
	}
	at, ok := jsonscan.ParseTime(*text)
	if !ok || at.IsZero() { // the zero time would mean never
		return time.Time{}, invalidf("expiresAt", network.CodeInvalid,
			`is %s; write a future time with its zone, such as "2030-01-31T12:00:00Z", or leave it out`, quote.Short(*text))
	}
	return at, nil
}

func (h *Handler) listKeys(x *exchange) error {
	query, err := parseQuery(x.r.URL.RawQuery)
	if err != nil {
		return err
	}
	team, err := x.team(query.Get("teamName"))
	if err != nil {
		return err
	}
	keys, err := h.keys.List(x.r.Context(), team)
	if err != nil {
		return err
	}
	shown := make([]wire.KeyDetail, len(keys))
	for i, key := range keys {
		shown[i] = newKeyResponse(key, network.Secret{})
	}
	return reply(x, http.StatusOK, shown)
}

// keyID returns the ID in the path. UUIDs are case-insensitive.
func (x *exchange) keyID() string { return strings.ToLower(x.id) }

func (h *Handler) renameKey(x *exchange) error {
	request, err := decode[wire.RenameKeyRequest](x.body, func(name string, _ jsonscan.Value) error {
		return invalidf("", network.CodeUnknownField, "field %s cannot be changed; send only name, or create a new key", quote.Short(name))
	})
	if err != nil {
		return err
	}
	key, err := h.keys.Rename(x.r.Context(), x.key, x.keyID(), request.Name)
	if err != nil {
		return err
	}
	return reply(x, http.StatusOK, newKeyResponse(key, network.Secret{}))
}

func (h *Handler) deleteKey(x *exchange) error {
	id := x.keyID()
	if err := h.keys.Delete(x.r.Context(), x.key, id); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(x.r.Context()), keyCleanupTimeout)
	defer cancel()
	if err := h.sandboxes.KeyDeleted(ctx, id); err != nil {
		// The key is gone, so the request has succeeded. Service.Run does the rest.
		h.logger().WarnContext(ctx, "some sandboxes of a deleted key have not stopped yet", "keyID", id, "err", err.Error())
	}
	return x.done(nil)
}

// compatibleKey gives OpenKruise's clients their key in the format that the SDKs
// require. Our keys already have that format, unless an operator chose the key.
func (h *Handler) compatibleKey(x *exchange) error {
	token := strings.TrimSpace(x.r.Header.Get(keyHeader))
	if digits, ok := strings.CutPrefix(token, keyPrefix); !ok || digits == "" || strings.Trim(digits, "0123456789abcdef") != "" {
		return &Error{Status: http.StatusConflict, Code: "api_key_incompatible", Message: "some SDKs reject the format of this key; create one with POST /api-keys"}
	}
	return reply(x, http.StatusOK, map[string]string{"key": token})
}
