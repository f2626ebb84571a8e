package e2bhttp

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

func secretRoutes() []route {
	return []route{
		newRoute("POST /secrets", (*Handler).createSecret),
		newRoute("GET /secrets", (*Handler).listSecrets),
		newRoute("GET /secrets/{secretID}", (*Handler).getSecret),
		newRoute("POST /secrets/{secretID}", (*Handler).updateSecret),
		newRoute("DELETE /secrets/{secretID}", (*Handler).deleteSecret),
	}
}

func newSecretResponse(info secret.Info) wire.Secret {
	if info.Metadata == nil {
		info.Metadata = map[string]string{}
	}
	return wire.Secret(info)
}

func (h *Handler) createSecret(x *exchange) error {
	request, err := decodeCredential[wire.SecretRequest](h, x.body, "name, value, metadata")
	if err != nil {
		return err
	}
	info, err := h.secrets.Create(x.r.Context(), x.tenant(), secret.Spec(request))
	if errors.Is(err, secret.ErrLimit) { // its text has the limit, and nothing from a backend
		return &Error{Status: http.StatusConflict, Code: AsError(err).Code, Message: err.Error()}
	}
	if err != nil {
		return err
	}
	return reply(x, http.StatusCreated, newSecretResponse(info))
}

func (h *Handler) updateSecret(x *exchange) error {
	request, err := decodeCredential[wire.SecretUpdate](h, x.body, "value, metadata")
	if err != nil {
		return err
	}
	info, err := h.secrets.Update(x.r.Context(), x.tenant(), secret.Spec{Name: x.id, Value: request.Value, Metadata: request.Metadata})
	if err != nil {
		return err
	}
	return reply(x, http.StatusOK, newSecretResponse(info))
}

func (h *Handler) getSecret(x *exchange) error {
	info, err := h.secrets.Get(x.r.Context(), x.tenant(), x.id)
	if err != nil {
		return err
	}
	return reply(x, http.StatusOK, newSecretResponse(info))
}

func (h *Handler) deleteSecret(x *exchange) error {
	return x.done(h.secrets.Delete(x.r.Context(), x.tenant(), x.id))
}

func (h *Handler) listSecrets(x *exchange) error {
	after, limit, err := parseSecretsQuery(x.r.URL.RawQuery)
	if err != nil {
		return err
	}
	list, err := h.secrets.List(x.r.Context(), x.tenant())
	if err != nil {
		return err
	}
	list = slices.DeleteFunc(list, func(info secret.Info) bool {
		return cmp.Or(info.CreatedAt.Compare(after.StartedAt), cmp.Compare(info.ID, after.ID)) <= 0
	})
	if len(list) > limit {
		list = list[:limit]
		x.w.Header().Set("X-Next-Token", formatCursor(sandbox.Cursor{StartedAt: list[limit-1].CreatedAt, ID: list[limit-1].ID}))
	}
	page := make([]wire.Secret, len(list))
	for i, info := range list {
		page[i] = newSecretResponse(info)
	}
	return reply(x, http.StatusOK, page)
}

// parseSecretsQuery treats an empty parameter as absent.
func parseSecretsQuery(raw string) (after sandbox.Cursor, limit int, err error) {
	values, err := parseQuery(raw)
	if err != nil {
		return after, 0, err
	}
	text := cmp.Or(values.Get("limit"), strconv.Itoa(maxPage))
	if limit, err = strconv.Atoi(text); err != nil || limit < 1 || limit > maxPage {
		return after, 0, invalidf("limit", network.CodeInvalid, "%s is not valid; write a number from 1 to %d", quote.Short(text), maxPage)
	}
	token := values.Get("nextToken")
	after, ok := parseCursor(token)
	if !ok && token != "" {
		return after, 0, invalidf("nextToken", network.CodeInvalid, "%s is not valid; send the X-Next-Token header of the previous page", quote.Short(token))
	}
	return after, limit, nil
}
