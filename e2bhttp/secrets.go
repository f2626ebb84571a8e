package e2bhttp

import (
	"errors"
	"net/http"
	"slices"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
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
	request, err := decodeCredential[wire.SecretRequest](x.body, "name, value, metadata")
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
	request, err := decodeCredential[wire.SecretUpdate](x.body, "value, metadata")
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
	query, limit, err := parseListQuery(x.r.URL.RawQuery, "limit", "nextToken")
	if err != nil {
		return err
	}
	list, err := h.secrets.List(x.r.Context(), x.tenant())
	if err != nil {
		return err
	}
	list = slices.DeleteFunc(list, func(info secret.Info) bool {
		return sandbox.Cursor{StartedAt: info.CreatedAt, ID: info.ID}.Compare(query.After) <= 0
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
