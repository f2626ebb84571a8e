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
	"github.com/e2bnet/e2bnet/network"
)

// Key is an API key. E2B itself manages keys only for a signed-in user: there,
// add that user's headers through Options.HTTPClient.
type Key struct {
	ID, Name string
	// Team is empty if the server does not say.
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
	_ [0]func() // not comparable, so that it can gain any kind of field

	// Name is required.
	Name string `json:"name"`
	// Team, if set, is another team than the caller's. It takes the admin key.
	Team string `json:"teamName,omitzero"`
}

type keyAnswer struct {
	KeyOptions
	ID        string         `json:"id"`
	Key       network.Secret `json:"key"`
	CreatedAt time.Time      `json:"createdAt"`
	Mask      struct {
		First string `json:"maskedValuePrefix"`
		Last  string `json:"maskedValueSuffix"`
	} `json:"mask"`
}

func (a keyAnswer) key() Key {
	return Key{ID: a.ID, Name: a.Name, Team: a.Team, Token: a.Key, Mask: apikey.Mask(a.Mask), CreatedAt: a.CreatedAt}
}

// CreateKey makes a key. Its Token is shown this once.
func (c *Client) CreateKey(ctx context.Context, o KeyOptions) (Key, error) {
	x := withBody(newCall(http.MethodPost, "/api-keys"), o, nil)
	x.once = true
	answer, err := fetch(ctx, c, x, func(a keyAnswer) bool { return a.ID != "" && !a.Key.IsZero() })
	return answer.key(), err
}

// ListKeys returns a team's keys. An empty team means the caller's.
func (c *Client) ListKeys(ctx context.Context, team string) ([]Key, error) {
	x := newCall(http.MethodGet, "/api-keys")
	if team != "" {
		x.path += "?teamName=" + url.QueryEscape(team)
	}
	answers, err := fetch(ctx, c, x, func(answers []keyAnswer) bool {
		return !slices.ContainsFunc(answers, func(a keyAnswer) bool { return a.ID == "" })
	})
	var keys []Key
	for _, answer := range answers {
		keys = append(keys, answer.key())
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
