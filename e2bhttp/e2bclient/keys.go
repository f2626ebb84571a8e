package e2bclient

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/wire"
	"github.com/e2bnet/e2bnet/network"
)

// Key is an API key. E2B itself manages keys only for a signed-in user: there,
// add that user's headers through Options.HTTPClient.
type Key struct {
	ID, Name string
	// Team is empty if the server does not report it.
	Team string
	// Token is the key itself. Only CreateKey sets it.
	Token     network.Secret
	Mask      apikey.Mask
	CreatedAt time.Time
}

// LogValue logs k without its token.
func (k Key) LogValue() slog.Value {
	return slog.GroupValue(slog.String("id", k.ID), slog.String("name", k.Name), slog.String("team", k.Team))
}

// KeyOptions describes a key to create.
type KeyOptions struct {
	_ [0]func() // not comparable, so that fields of any type can be added

	// Name is required.
	Name string `json:"name"`
	// Team, if set, names a team other than the caller's. That requires the admin key.
	Team string `json:"teamName,omitzero"`
}

func newKey(k wire.Key) Key {
	return Key{ID: k.ID, Name: k.Name, Team: k.Team, Token: k.Token, Mask: apikey.Mask{First: k.Mask.First, Last: k.Mask.Last}, CreatedAt: k.CreatedAt}
}

// CreateKey creates a key. Its Token is returned only this once.
func (c *Client) CreateKey(ctx context.Context, o KeyOptions) (Key, error) {
	x := withBody(newCall(http.MethodPost, "/api-keys"), wire.KeyRequest{Name: o.Name, Team: o.Team}, nil)
	x.notIdempotent = true
	key, err := fetch(ctx, c, x, func(k wire.Key) bool { return k.ID != "" && !k.Token.IsZero() })
	return newKey(key), err
}

// ListKeys returns a team's keys. An empty team means the caller's.
func (c *Client) ListKeys(ctx context.Context, team string) ([]Key, error) {
	x := newCall(http.MethodGet, "/api-keys")
	if team != "" {
		x.path += "?teamName=" + url.QueryEscape(team)
	}
	listed, err := fetch(ctx, c, x, func(listed []wire.Key) bool {
		return !slices.ContainsFunc(listed, func(k wire.Key) bool { return k.ID == "" })
	})
	var keys []Key
	for _, key := range listed {
		keys = append(keys, newKey(key))
	}
	return keys, err
}

// DeleteKey deletes a key by its ID. If there is none, the error is apikey.ErrNotFound.
func (c *Client) DeleteKey(ctx context.Context, id string) error {
	x := callOn(http.MethodDelete, "/api-keys/", id, "")
	if strings.HasPrefix(x.path, "/api-keys/e2b_") { // it would end up in logs
		return errors.New("e2bclient: DeleteKey was given a key's token; give its ID, from ListKeys")
	}
	return c.remove(ctx, x)
}
