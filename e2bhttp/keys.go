package e2bhttp

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
)

const (
	keyPrefix = "e2b_"
	keyDigits = 40
)

type keyRequest struct {
	Name string `json:"name" validate:"required,max=256" want:"give the key a short name, such as \"ci\""`
	Team string `json:"teamName" validate:"max=256" want:"write a short name, or leave it out for your own team"`
}

type keyAnswer struct {
	ID        string    `json:"id"`
	Key       string    `json:"key,omitzero"`
	Name      string    `json:"name"`
	Team      string    `json:"teamName"`
	Mask      keyMask   `json:"mask"`
	CreatedAt time.Time `json:"createdAt"`
}

type keyMask struct {
	Prefix      string `json:"prefix"`
	ValueLength int    `json:"valueLength"`
	First       string `json:"maskedValuePrefix"`
	Last        string `json:"maskedValueSuffix"`
}

func newKeyAnswer(key apikey.Key, token string) keyAnswer {
	return keyAnswer{
		ID: key.ID, Key: token, Name: key.Name, Team: key.Team, CreatedAt: key.CreatedAt,
		Mask: keyMask{Prefix: keyPrefix, ValueLength: keyDigits, First: key.Mask.First, Last: key.Mask.Last},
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
	request, err := decode[keyRequest](h, x.body, refuseOthers("name, teamName"))
	if err != nil {
		return err
	}
	team, err := x.team(request.Team)
	if err != nil {
		return err
	}
	forbidRetry(x)
	key, token, err := h.keys.Create(x.r.Context(), apikey.Spec{Team: team, Name: request.Name})
	if err != nil {
		return err
	}
	return reply(x, http.StatusCreated, newKeyAnswer(key, token))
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
	shown := make([]keyAnswer, len(keys))
	for i, key := range keys {
		shown[i] = newKeyAnswer(key, "")
	}
	return reply(x, http.StatusOK, shown)
}

func (h *Handler) deleteKey(x *exchange) error {
	// A UUID is the same in capitals.
	return x.done(h.keys.Delete(x.r.Context(), x.key, strings.ToLower(x.id)))
}

// compatibleKey is where OpenKruise's clients get their key in the form that
// the SDKs demand. Ours have that form already, unless an operator chose one.
func (h *Handler) compatibleKey(x *exchange) error {
	token := strings.TrimSpace(x.r.Header.Get(keyHeader))
	if digits, ok := strings.CutPrefix(token, keyPrefix); !ok || digits == "" || strings.Trim(digits, "0123456789abcdef") != "" {
		return &Error{Status: http.StatusConflict, Code: "api_key_incompatible", Message: "this key has no form that every SDK takes; create one with POST /api-keys"}
	}
	return reply(x, http.StatusOK, map[string]string{"key": token})
}
