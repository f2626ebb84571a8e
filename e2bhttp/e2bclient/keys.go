package e2bclient

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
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
	// LastUsed is zero if the key has not been used, or if the server does not report it.
	LastUsed time.Time
	// Scope and ExpiresAt are zero for a key without that restriction.
	Scope     apikey.Scope
	ExpiresAt time.Time
}

// LogValue logs k without its token.
func (k Key) LogValue() slog.Value {
	return slog.GroupValue(slog.String("id", k.ID), slog.String("name", k.Name), slog.String("team", k.Team))
}

// KeyOptions describes a key to create.
type KeyOptions struct {
	// Name is required.
	Name string `json:"name"`
	// Team, if set, names a team other than the caller's. That requires the admin key.
	Team string `json:"teamName,omitzero"`
	// Scope limits what the key may do. Empty means full access to the team.
	Scope apikey.Scope `json:"scope,omitzero"`
	// ExpiresAt is when the key stops working. Zero means when the Client's own key
	// does, which may be never. A later time than that is an error.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
}

func newKey(k wire.KeyDetail) Key {
	return Key{
		ID: k.ID, Name: k.Name, Team: k.Team, Token: k.Token, Mask: apikey.Mask{First: k.Mask.First, Last: k.Mask.Last},
		CreatedAt: k.CreatedAt, LastUsed: k.LastUsed, Scope: apikey.Scope(k.Scope), ExpiresAt: k.ExpiresAt,
	}
}

// CreateKey creates a key. Its Token is returned only this once.
//
// A server that does not know Scope or ExpiresAt may ignore them, and create a full
// key. CreateKey then deletes that key, and returns errors.ErrUnsupported.
func (c *Client) CreateKey(ctx context.Context, o KeyOptions) (Key, error) {
	x := withBody(newCall(http.MethodPost, "/api-keys"), o.request(), nil)
	x.notIdempotent = true
	key, err := fetch(ctx, c, x, func(k wire.KeyDetail) bool { return k.ID != "" && !k.Token.IsZero() })
	if err == nil && !o.honoredBy(key) {
		err = fmt.Errorf("the server ignored Scope or ExpiresAt; leave them out for a full key: %w", errors.ErrUnsupported)
		if deleteErr := c.DeleteKey(ctx, key.ID); deleteErr != nil {
			err = fmt.Errorf("%w; also delete the key that it created: %s", err, deleteErr.Error())
		}
		return Key{}, x.failed(err)
	}
	return newKey(key), err
}

func (o KeyOptions) request() wire.KeyRequest {
	request := wire.KeyRequest{Name: o.Name, Team: o.Team}
	if scope := string(o.Scope); scope != "" {
		request.Scope = &scope
	}
	if !o.ExpiresAt.IsZero() {
		at := o.ExpiresAt.UTC().Format(time.RFC3339Nano)
		request.ExpiresAt = &at
	}
	return request
}

func (o KeyOptions) honoredBy(k wire.KeyDetail) bool {
	return (o.Scope == "" || k.Scope != "") && (o.ExpiresAt.IsZero() || !k.ExpiresAt.IsZero())
}

// ListKeys returns a team's keys. An empty team means the caller's.
func (c *Client) ListKeys(ctx context.Context, team string) ([]Key, error) {
	x := newCall(http.MethodGet, "/api-keys")
	if team != "" {
		x.path += "?teamName=" + url.QueryEscape(team)
	}
	listed, err := fetch(ctx, c, x, func(listed []wire.KeyDetail) bool {
		return !slices.ContainsFunc(listed, func(k wire.KeyDetail) bool { return k.ID == "" })
	})
	var keys []Key
	for _, key := range listed {
		keys = append(keys, newKey(key))
	}
	return keys, err
}

// RenameKey changes the name of the key that has an ID. If there is none, the error
// is apikey.ErrNotFound.
func (c *Client) RenameKey(ctx context.Context, id, name string) error {
	x, err := keyCall(http.MethodPatch, id)
	if err != nil {
		return err
	}
	return c.do(ctx, withBody(x, wire.RenameKeyRequest{Name: name}, nil))
}

// DeleteKey deletes a key by its ID. If there is none, the error is apikey.ErrNotFound.
func (c *Client) DeleteKey(ctx context.Context, id string) error {
	x, err := keyCall(http.MethodDelete, id)
	if err != nil {
		return err
	}
	return c.remove(ctx, x)
}

func keyCall(method, id string) (*call, error) {
	x := callOn(method, "/api-keys/", id, "")
	if strings.HasPrefix(x.path, "/api-keys/e2b_") { // it would end up in logs
		return nil, errors.New("e2bclient: the call was given a key's token; give its ID, from ListKeys")
	}
	return x, nil
}
