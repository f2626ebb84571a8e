package e2bhttp

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/go-playground/validator/v10"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	keyHeader        = "X-Api-Key"
	minTokenKeyBytes = 32
)

// Options configures a Handler.
type Options struct {
	// Sandboxes is required. Its Profile says what is accepted.
	Sandboxes *sandbox.Service

	// Keys checks the X-API-Key header, fences creates, and adds the /api-keys
	// routes. Set either it or Authenticate.
	Keys *apikey.Service
	// Authenticate is a login of your own. Return apikey.ErrInvalid for a 401;
	// for other errors, see [AsError].
	Authenticate func(*http.Request) (Caller, error)
	// Fence, with Authenticate, guards each create by the Caller's KeyID. Call
	// its Revoke when you delete a key.
	Fence *apikey.Fence

	// TokenKey is required. It has at least 32 random bytes, the same on every
	// replica and at the ingress. Traffic tokens are derived from it, and so are
	// the IDs of creates that have an Idempotency-Key.
	TokenKey network.Secret

	// Prefixes, such as "" and "/kruise/api", are the only ones to serve the
	// routes under. Nil means any, so that it works wherever a router mounts
	// it. Set it if something in front of the Handler decides by path.
	Prefixes []string

	// Logger gets the causes of 5xx answers. Nil means slog.Default.
	Logger *slog.Logger
	// OnResponse, if set, is called after each answer, to count it or to name a
	// trace's span. The route is one such as "GET /sandboxes/{sandboxID}", or
	// empty if none matched.
	OnResponse func(r *http.Request, route string, status int)
}

// Caller is who makes a request.
type Caller struct {
	_ [0]func() // not comparable, so that it can gain any kind of field

	// Owner is required. A caller sees only its owner's sandboxes. For them to go
	// with their key, make it the KeyID: see sandbox.Options.KeyExists.
	Owner string
	// KeyID names the credential, if it is one that can be deleted.
	KeyID string
}

// Handler serves E2B's API for sandboxes and keys. It needs nothing of the
// router that it is mounted in, not even that its prefix be stripped.
type Handler struct {
	sandboxes    *sandbox.Service
	keys         *apikey.Service
	authenticate func(*http.Request) (Caller, error)
	fence        *apikey.Fence
	tokenKey     network.Secret
	prefixes     []string
	routes       []route
	validator    *validator.Validate
	log          *slog.Logger
	onResponse   func(*http.Request, string, int)
}

// NewHandler checks the options and returns a Handler.
func NewHandler(o Options) (*Handler, error) {
	switch n := len(o.TokenKey.Reveal()); {
	case o.Sandboxes == nil:
		return nil, errors.New("e2bhttp: Options.Sandboxes is nil; give a sandbox.Service")
	case (o.Keys == nil) == (o.Authenticate == nil):
		return nil, errors.New("e2bhttp: set exactly one of Options.Keys and Options.Authenticate")
	case o.Keys != nil && o.Fence != nil:
		return nil, errors.New("e2bhttp: Options.Keys has a Fence of its own; give yours to apikey.NewService")
	case n < minTokenKeyBytes:
		return nil, fmt.Errorf("e2bhttp: Options.TokenKey has %d bytes; give at least %d random ones", n, minTokenKeyBytes)
	}
	h := &Handler{
		sandboxes: o.Sandboxes, keys: o.Keys, authenticate: o.Authenticate, fence: o.Fence, tokenKey: o.TokenKey,
		routes: sandboxRoutes(), validator: newValidator(), log: o.Logger, onResponse: o.OnResponse,
	}
	if o.Keys != nil {
		h.fence, h.routes = o.Keys.Fence(), append(h.routes, keyRoutes()...)
	}
	for _, prefix := range o.Prefixes {
		h.prefixes = append(h.prefixes, strings.TrimSuffix("/"+strings.Trim(prefix, "/"), "/"))
	}
	return h, nil
}

// exchange is one request that has been routed, authenticated and read.
type exchange struct {
	w      http.ResponseWriter
	r      *http.Request
	id     string // from the path
	caller Caller
	key    apikey.Key // only with Options.Keys
	body   []byte
	status int // once it has succeeded
}

func (x *exchange) ref() sandbox.Ref { return sandbox.Ref{Owner: x.caller.Owner, ID: x.id} }

// done answers 204, unless there is an error.
func (x *exchange) done(err error) error {
	if err == nil {
		x.status = http.StatusNoContent
		x.w.WriteHeader(x.status)
	}
	return err
}

func reply[T any](x *exchange, status int, body T) error {
	x.status = status
	return writeJSON(x.w, status, body)
}

// ServeHTTP answers one request. Every error is E2B's JSON.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x, pattern := &exchange{w: w, r: r}, ""
	arrived := limitBodyTime(w, r)
	failure := respond(w, r, h.log, func() error {
		route, id, err := h.find(w, r)
		if err != nil {
			return err
		}
		x.id, pattern = id, route.pattern
		if err := h.identify(x); err != nil {
			return err
		}
		if x.body, err = readBody(r, h.sandboxes.Profile()); err != nil {
			return err
		}
		arrived()
		return route.serve(h, x)
	})
	if h.onResponse != nil {
		h.onResponse(r, pattern, cmp.Or(failure, x.status))
	}
}

func (h *Handler) identify(x *exchange) (err error) {
	if h.keys == nil {
		if x.caller, err = h.authenticate(x.r); err == nil && x.caller.Owner == "" {
			return errors.New("e2bhttp: Options.Authenticate returned no Owner and no error")
		}
		return err
	}
	x.key, err = h.keys.Authenticate(x.r.Context(), x.r.Header.Get(keyHeader))
	x.caller = Caller{Owner: x.key.Team, KeyID: x.key.ID}
	if h.sandboxes.OwnedByKeys() {
		x.caller.Owner = x.key.ID
	}
	return err
}
