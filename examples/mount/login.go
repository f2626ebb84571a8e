package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// user is whoever holds one of the platform's own bearer tokens.
type user struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Team      string    `json:"teamName"`
	Mask      mask      `json:"mask"`
	CreatedAt time.Time `json:"createdAt"`
}

type mask struct {
	Prefix string `json:"prefix"`
	Length int    `json:"valueLength"`
	First  string `json:"maskedValuePrefix"`
	Last   string `json:"maskedValueSuffix"`
}

const adminID = "00000000-0000-4000-8000-000000000001"

func (u user) manages(team string) bool { return u.Team == team || u.ID == adminID }

type tokens struct {
	mu     sync.Mutex
	byHash map[[sha256.Size]byte]user
}

func hash(token string) [sha256.Size]byte { return sha256.Sum256([]byte(token)) }

func newTokens(adminToken string) tokens {
	admin := user{ID: adminID, Name: "admin", Team: "admin", CreatedAt: time.Now().UTC()}
	return tokens{byHash: map[[sha256.Size]byte]user{hash(adminToken): admin}}
}

var (
	errBadToken  = apiError{http.StatusUnauthorized, "the token is not valid; send a current one as a bearer token, or in X-API-Key"}
	errForbidden = apiError{http.StatusForbidden, "a token may manage only its own team's tokens, and none may delete the admin's"}
)

type userKey struct{}

func userOf(r *http.Request) user { return r.Context().Value(userKey{}).(user) }

func (p *platform) login(next http.Handler) http.Handler {
	return handler(func(w http.ResponseWriter, r *http.Request) error {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		token = cmp.Or(r.Header.Get("X-API-Key"), token) // glue
		p.tokens.mu.Lock()
		u, ok := p.tokens.byHash[hash(token)]
		p.tokens.mu.Unlock()
		if !ok {
			return errBadToken
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, u)))
		return nil
	})
}

func (p *platform) createToken(w http.ResponseWriter, r *http.Request) error {
	var request struct{ Name, TeamName string }
	if err := decode(r, &request); err != nil {
		return err
	}
	team := cmp.Or(strings.TrimSpace(request.TeamName), userOf(r).Team)
	switch {
	case request.Name == "":
		return apiError{http.StatusBadRequest, `name is missing; give the token a short one, such as "ci"`}
	case !userOf(r).manages(team):
		return errForbidden
	}
	digits := randomHex(40)
	u := user{
		ID:   fmt.Sprintf("%s-%s-4%s-8%s-%s", randomHex(8), randomHex(4), randomHex(3), randomHex(3), randomHex(12)),
		Name: request.Name, Team: team, CreatedAt: time.Now().UTC(),
		Mask: mask{Prefix: "e2b_", Length: len(digits), First: strings.Clone(digits[:2]), Last: strings.Clone(digits[36:])},
	}
	p.tokens.mu.Lock()
	p.tokens.byHash[hash(u.Mask.Prefix+digits)] = u
	p.tokens.mu.Unlock()
	return reply(w, http.StatusCreated, struct {
		user
		Key string `json:"key"`
	}{u, u.Mask.Prefix + digits})
}

func randomHex(digits int) string {
	b := make([]byte, digits)
	_, _ = rand.Read(b) // never fails
	return hex.EncodeToString(b)[:digits]
}

func (p *platform) listTokens(w http.ResponseWriter, r *http.Request) error {
	users := []user{}
	p.tokens.mu.Lock()
	for _, u := range p.tokens.byHash {
		if u.Team == userOf(r).Team {
			users = append(users, u)
		}
	}
	p.tokens.mu.Unlock()
	slices.SortFunc(users, func(a, b user) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return reply(w, http.StatusOK, users)
}

func (p *platform) deleteToken(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	if err := p.tokens.delete(userOf(r), id); err != nil {
		return err
	}
	p.fence.Revoke(id) // glue
	p.db.remove(func(m vm) bool { return m.Owner == id })
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (t *tokens) delete(caller user, id string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, u := range t.byHash {
		if u.ID != id {
			continue
		}
		if id == adminID || !caller.manages(u.Team) {
			return errForbidden
		}
		delete(t.byHash, key)
		return nil
	}
	return apiError{http.StatusNotFound, "the token does not exist; check its ID"}
}
