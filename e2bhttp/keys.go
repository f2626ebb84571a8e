package e2bhttp

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/wire"
	"github.com/e2bnet/e2bnet/network"
)

const (
	keyPrefix = "e2b_"
	keyDigits = 40
	// keyCleanupTimeout is how long a request goes on stopping a deleted key's sandboxes.
	keyCleanupTimeout = 5 * time.Second
)

func newKeyResponse(key apikey.Key, token network.Secret) wire.Key {
	return wire.Key{
		ID: key.ID, Token: token, Name: key.Name, Team: key.Team, CreatedAt: key.CreatedAt,
		Mask: wire.KeyMask{Prefix: keyPrefix, ValueLength: keyDigits, First: key.Mask.First, Last: key.Mask.Last},
	}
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
	request, err := decode[wire.KeyRequest](h, x.body, rejectUnknown("name, teamName"))
	if err != nil {
		return err
	}
	team, err := x.team(request.Team)
	if err != nil {
		return err
	}
	forbidRetry(x)
	key, token, err := h.keys.Create(x.r.Context(), apikey.Spec{Team: team, Name: request.Name, Actor: x.key.ID})
	if err != nil {
		return err
	}
	return reply(x, http.StatusCreated, newKeyResponse(key, network.NewSecret(token)))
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
	shown := make([]wire.Key, len(keys))
	for i, key := range keys {
		shown[i] = newKeyResponse(key, network.Secret{})
	}
	return reply(x, http.StatusOK, shown)
}

func (h *Handler) deleteKey(x *exchange) error {
	id := strings.ToLower(x.id) // UUIDs are case-insensitive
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
