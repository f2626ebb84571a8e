package e2bhttp

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/cors"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

const (
	keyHeader        = "X-Api-Key"
	minTokenKeyBytes = 32
)

// Options configures a Handler.
type Options struct {
	// Sandboxes is required. Its Profile says what is accepted.
	Sandboxes *sandbox.Service

	// Keys checks the X-API-Key header, guards creates against the deletion of
	// their key, and adds the /api-keys routes. Where keys own sandboxes, deleting
	// a key there also removes its sandboxes. Set either Keys or Authenticate.
	Keys *apikey.Service
	// Authenticate is your own authentication. Return apikey.ErrInvalid for a
	// 401; for other errors, see [AsError].
	Authenticate func(*http.Request) (Caller, error)
	// Fence is used with Authenticate, and guards each create by the Caller's
	// KeyID. When you delete a key, call Fence.Revoke and then Sandboxes.KeyDeleted.
	Fence *apikey.Fence

	// Secrets, if set, adds the /secrets routes. A secret belongs to the team of
	// the caller's key, even where keys own sandboxes. With Authenticate, see
	// Caller.Team.
	Secrets *secret.Service

	// TokenKey is required: at least 32 random bytes, the same on every replica
	// and in the ingress proxy. Traffic tokens are derived from it, and so are
	// the IDs of sandboxes created with an Idempotency-Key.
	TokenKey network.Secret

	// Domain is the base of sandboxes' URLs, which look like https://PORT-ID.DOMAIN.
	// A Runtime's Instance.Domain takes precedence. Empty means the host that the
	// request was sent to, without a leading "api.".
	Domain string

	// Logs, if set, serves each sandbox's connection log and suggestion, which are
	// otherwise 501. ReadLog must return when its context ends, after 5 seconds. Its
	// errors become 503, except that errors.ErrUnsupported means there is no log.
	Logs connlog.Reader
	// FollowLimits bounds the clients that follow a log.
	FollowLimits FollowLimits

	// Prefixes, such as "" and "/kruise/api", limit where the routes are served.
	// Nil means any prefix, so the Handler works wherever a router mounts it. Set
	// Prefixes if a proxy or middleware in front makes decisions by path.
	Prefixes []string

	// CORSOrigins are the browser origins that may call the API, such as
	// "https://app.example.com". The origin "*" allows all, as E2B does. Nil turns
	// CORS off. Cookies are never allowed, so scripts must send a key or token.
	// Preflights have no credentials: let them through any login in front.
	CORSOrigins []string

	// Logger receives the causes of 5xx responses. Nil means slog.Default.
	Logger *slog.Logger
	// OnResponse, if set, is called after each response, for example to count it
	// or to name a trace span. The route looks like "GET /sandboxes/{sandboxID}".
	// It is empty for a CORS preflight, and if no route matched.
	OnResponse func(r *http.Request, route string, status int, elapsed time.Duration)
}

// Caller identifies who makes a request.
type Caller struct {
	// Owner is required. A caller sees only its owner's sandboxes. To remove
	// sandboxes together with their key, set Owner to the KeyID: see
	// sandbox.Options.KeyExists.
	Owner string
	// Team owns the secrets that the caller manages. Empty means Owner, so set it
	// if Owner is a key's ID.
	Team string
	// KeyID names the credential, if it is one that can be deleted.
	KeyID string
	// Actor names the caller in audit events, for example a user within the
	// Owner's team. Empty means KeyID, or else Owner.
	Actor string
	// Scope is the scope of the caller's key. If it is set, the caller gets 403 on
	// /api-keys and /secrets, its rules can use only the secrets that are bound to
	// hosts, and header values are hidden from it, except in the rules that its KeyID wrote.
	Scope apikey.Scope
}

// Handler serves E2B's API for sandboxes and keys. It works in any router, and
// its prefix does not have to be stripped. E2B routes that it does not serve
// get 501.
type Handler struct {
	sandboxes    *sandbox.Service
	keys         *apikey.Service
	secrets      *secret.Service
	authenticate func(*http.Request) (Caller, error)
	fence        *apikey.Fence
	tokenKey     network.Secret
	router       router
	cors         *cors.Policy
	log          *slog.Logger
	onResponse   func(*http.Request, string, int, time.Duration)
	domain       string
	logs         connlog.Reader
	followLimits FollowLimits
	followers    followers
	// largeBodies serializes each tenant's decoding of large creates.
	largeBodies sandbox.Queue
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
	corsPolicy, err := cors.New(o.CORSOrigins)
	if err != nil {
		return nil, fmt.Errorf("e2bhttp: Options.CORSOrigins: %w", err)
	}
	domain, err := wire.ParseDomain(o.Domain)
	if err != nil {
		return nil, fmt.Errorf("e2bhttp: Options.Domain %w", err)
	}
	h := &Handler{
		sandboxes: o.Sandboxes, keys: o.Keys, authenticate: o.Authenticate, fence: o.Fence, tokenKey: o.TokenKey,
		cors: corsPolicy, log: o.Logger, onResponse: o.OnResponse,
		domain: domain, logs: o.Logs, followLimits: o.FollowLimits,
	}
	routes := sandboxRoutes()
	if o.Keys != nil {
		h.fence, routes = o.Keys.Fence(), append(routes, keyRoutes()...)
	}
	if o.Secrets != nil {
		h.secrets, routes = o.Secrets, append(routes, secretRoutes()...)
	}
	h.router = newRouter(withUnsupported(routes), o.Prefixes)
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
	status int // set on success
}

func (x *exchange) ref() sandbox.Ref { return sandbox.Ref{Owner: x.caller.Owner, ID: x.id} }

// tenant is the caller's team, even where keys own sandboxes. A secret belongs to
// it, and so outlives the key that created it.
func (x *exchange) tenant() string { return cmp.Or(x.caller.Team, x.caller.Owner) }

// done responds with 204 if err is nil.
func (x *exchange) done(err error) error {
	if err == nil {
		x.status = http.StatusNoContent
		x.w.WriteHeader(x.status)
	}
	return err
}

func (h *Handler) logger() *slog.Logger { return cmp.Or(h.log, slog.Default()) }

// ServeHTTP handles one request. Every error response is in E2B's JSON format.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x, pattern, started := &exchange{w: w, r: r}, "", time.Now()
	bodyRead := limitBodyTime(w, r)
	failure := respond(w, r, h.log, func() error {
		if h.cors.Preflight(w, r) {
			x.status = http.StatusNoContent
			return nil
		}
		h.cors.SetHeaders(w.Header(), r)
		route, id, err := h.router.find(w, r)
		if err != nil {
			return err
		}
		x.id, pattern = id, route.pattern
		if route.serve == nil { // before authentication: some of these routes take other credentials
			return unsupported("this platform does not support " + pattern + " of E2B's API")
		}
		if err := h.identify(x); err != nil {
			return err
		}
		if err := checkScope(x.caller, route); err != nil {
			return err
		}
		if actor := cmp.Or(x.caller.Actor, x.caller.KeyID); actor != "" && route.method != http.MethodGet {
			x.r = r.WithContext(sandbox.WithActor(r.Context(), actor))
		}
		if x.body, err = readBody(r, h.sandboxes.Profile()); err != nil {
			return err
		}
		bodyRead()
		return route.serve(h, x)
	})
	if h.onResponse != nil {
		h.onResponse(r, pattern, cmp.Or(failure, x.status), time.Since(started))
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
	x.caller = Caller{Owner: x.key.Team, Team: x.key.Team, KeyID: x.key.ID, Scope: x.key.Scope}
	if h.sandboxes.OwnedByKeys() {
		x.caller.Owner = x.key.ID
	}
	return err
}
