package e2bclient

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"unicode/utf8"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// CreateSecret stores a value that the team's header rules can then name as
// ${e2b.secrets.NAME}. If the name is taken, the error is secret.ErrExists.
func (c *Client) CreateSecret(ctx context.Context, spec secret.Spec) (secret.Info, error) {
	x := withBody(newCall(http.MethodPost, "/secrets"), wire.SecretRequest(spec), checkSecretValue(spec))
	x.notIdempotent = true
	return c.fetchSecret(ctx, x)
}

// UpdateSecret replaces the value of the secret whose name or ID is spec.Name. It is
// not retried once the server may have received it, because a late retry could
// overwrite another client's newer value.
func (c *Client) UpdateSecret(ctx context.Context, spec secret.Spec) (secret.Info, error) {
	x := callOn(http.MethodPost, "/secrets/", spec.Name, "")
	x.notIdempotent = true
	return c.fetchSecret(ctx, withBody(x, wire.SecretUpdate{Value: spec.Value, Metadata: spec.Metadata}, checkSecretValue(spec)))
}

// GetSecret describes a secret, without its value. If there is none, the error is
// secret.ErrNotFound.
func (c *Client) GetSecret(ctx context.Context, idOrName string) (secret.Info, error) {
	return c.fetchSecret(ctx, callOn(http.MethodGet, "/secrets/", idOrName, ""))
}

// ListSecrets describes all of the team's secrets.
func (c *Client) ListSecrets(ctx context.Context) ([]secret.Info, error) {
	var list []secret.Info
	for path, seen := "/secrets", map[string]bool{}; ; {
		x := newCall(http.MethodGet, path)
		page, err := fetch(ctx, c, x, func(page []wire.Secret) bool {
			return !slices.ContainsFunc(page, func(s wire.Secret) bool { return s.ID == "" })
		})
		if err != nil {
			return nil, err
		}
		for _, item := range page {
			list = append(list, secret.Info(item))
		}
		next := x.responseHeader.Get("X-Next-Token")
		switch {
		case next == "":
			return list, nil
		case seen[next]:
			return nil, x.failed(errors.New("the server sent the same X-Next-Token twice, so the list would never end"))
		}
		path, seen[next] = "/secrets?nextToken="+url.QueryEscape(next), true
	}
}

// DeleteSecret deletes a secret. If there is none, the error is secret.ErrNotFound.
func (c *Client) DeleteSecret(ctx context.Context, idOrName string) error {
	return c.remove(ctx, callOn(http.MethodDelete, "/secrets/", idOrName, ""))
}

func (c *Client) fetchSecret(ctx context.Context, x *call) (secret.Info, error) {
	found, err := fetch(ctx, c, x, func(s wire.Secret) bool { return s.ID != "" })
	return secret.Info(found), err
}

// checkSecretValue rejects bytes that JSON would silently replace.
func checkSecretValue(spec secret.Spec) error {
	if !utf8.ValidString(spec.Value.Reveal()) {
		return errors.New("the value is not valid UTF-8; encode it as base64")
	}
	return nil
}
