package ingress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/e2bnet/e2bnet/internal/cors"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// ErrNotFound is what [Options.Find] returns for a sandbox that is unknown, or
// that cannot accept requests.
var ErrNotFound = errors.New("sandbox not found")

// Sandbox is what the proxy needs to know about a sandbox.
type Sandbox struct {
	// Ingress comes from the sandbox's [network.Config]. The zero value is public.
	Ingress network.Ingress
	// Addr is the address at which the proxy reaches the sandbox's ports.
	Addr netip.Addr
	// Dial, if set, connects to a port instead, for example through a tunnel. It
	// is called only for a request that has passed every check, so it can wake a
	// paused sandbox. It may be called twice for one gRPC request.
	Dial func(ctx context.Context, port uint16) (net.Conn, error)
	// AgentToken is the sandbox's envdAccessToken, if it has one. A request to
	// [network.AgentPort] must then have it in X-Access-Token, or be a file URL that
	// is signed with it. Without it, a private sandbox needs its traffic token on
	// that port too, which the SDKs do not send there.
	AgentToken network.Secret
}

// Options configure the handler.
type Options struct {
	// Find is required. It is called for each request, concurrently, before the
	// token is checked. The ID has at most 253 letters, digits, '-', '_' and '.'.
	// [ErrNotFound] gives 502; any other error is logged and gives 503.
	//
	// While a sandbox has open streams, Find is called for it again every two
	// seconds, and they end at ErrNotFound or when Addr or Ingress.TokenSalt changes.
	Find func(ctx context.Context, sandboxID string) (Sandbox, error)
	// TokenKey is required, and is the key from which the API derives traffic
	// tokens: see [network.TrafficToken].
	TokenKey network.Secret

	// Domain is the base of sandbox URLs, such as "sandboxes.example.com". A port
	// is ignored. Empty means any domain.
	Domain string
	// DialTimeout limits the time to connect to a sandbox, including the TLS
	// handshake. The request itself has no time limit. Zero means 30 seconds.
	DialTimeout time.Duration
	// Logger receives failures of Find as errors, and unreachable ports at debug
	// level. Nil means slog.Default.
	Logger *slog.Logger

	// TrustedProxies are the addresses of your own proxies in front of this one.
	// Their Forwarded, X-Forwarded-For, X-Forwarded-Host and X-Forwarded-Proto
	// headers reach the sandbox unchanged. The handler removes these headers from
	// all other requests. Nil means that no address is trusted.
	TrustedProxies []netip.Prefix
	// CORSOrigins are the origins, such as "https://app.example.com", whose scripts
	// may read the handler's own error responses. "*" allows all, as E2B does. A
	// preflight from these origins gets 204 instead of an error. A sandbox's
	// responses keep their own CORS headers. Nil turns CORS off.
	CORSOrigins []string
}

const (
	defaultDialTimeout = 30 * time.Second
	notFoundMessage    = "the sandbox was not found; it may have timed out, or be paused"
)

type handler struct {
	Options
	trusted trustedProxies
	cors    *cors.Policy
	watched watchList
}

// NewHandler checks the options and returns the proxy. Do not mount it on an
// http.ServeMux, which cleans paths that the sandbox must receive unchanged.
func NewHandler(o Options) (http.Handler, error) {
	domain := network.NormalizeHost(o.Domain)
	switch {
	case o.Find == nil:
		return nil, errors.New("ingress: Options.Find is nil; give a function that finds a sandbox by its ID")
	case o.TokenKey.IsZero():
		return nil, errors.New("ingress: Options.TokenKey is empty; give the key from which the API derives traffic tokens")
	case o.Domain != "" && domain == "":
		return nil, fmt.Errorf(`ingress: Options.Domain is %s; give a name such as "sandboxes.example.com", or "" for any`, quote.Short(o.Domain))
	case o.DialTimeout < 0:
		return nil, fmt.Errorf("ingress: Options.DialTimeout is %v; give a positive time, or 0 for the default", o.DialTimeout)
	}
	trusted, err := newTrustedProxies(o.TrustedProxies)
	if err != nil {
		return nil, err
	}
	origins, err := cors.New(o.CORSOrigins)
	if err != nil {
		return nil, fmt.Errorf("ingress: Options.CORSOrigins: %w", err)
	}
	o.Domain = domain
	o.DialTimeout = cmp.Or(o.DialTimeout, defaultDialTimeout)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return &handler{Options: o, trusted: trusted, cors: origins}, nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t, err := parseTarget(r, h.Domain)
	if err != nil {
		h.refuse(w, r, t.refusal(http.StatusBadRequest, err.Error()))
		return
	}
	if targetsControlRoute(r, t.port) {
		h.refuse(w, r, t.refusal(http.StatusNotFound, errControlRoute.Error()))
		return
	}
	sb, err := h.find(r.Context(), t.id)
	if errors.Is(err, ErrNotFound) {
		h.refuse(w, r, t.refusal(http.StatusBadGateway, notFoundMessage))
		return
	}
	if err != nil {
		if r.Context().Err() == nil {
			h.Logger.ErrorContext(r.Context(), "ingress: find sandbox", "sandbox", t.id, "err", err)
		}
		h.refuse(w, r, t.refusal(http.StatusServiceUnavailable, "the sandbox could not be looked up; try again"))
		return
	}
	if err := h.authorize(r, t, sb); err != nil {
		h.refuse(w, r, t.refusal(http.StatusForbidden, err.Error()))
		return
	}
	ctx, stop := h.whileItExists(r.Context(), t.id, sb)
	defer stop()
	h.forward(ctx, w, r, t, sb)
}

func (h *handler) authorize(r *http.Request, t target, sb Sandbox) error {
	if t.port == network.AgentPort && !sb.AgentToken.IsZero() {
		return CheckAgentToken(r, sb.AgentToken)
	}
	return CheckToken(r, sb.Ingress, t.port, network.TrafficToken(h.TokenKey, t.id))
}

func (h *handler) find(ctx context.Context, id string) (Sandbox, error) {
	sb, err := h.Find(ctx, id)
	// Dialing the unspecified address would reach the proxy's own machine.
	if err == nil && sb.Dial == nil && (!sb.Addr.IsValid() || sb.Addr.Unmap().IsUnspecified()) {
		return Sandbox{}, errors.New("Options.Find returned a Sandbox with no address; set Addr or Dial, or return ErrNotFound")
	}
	return sb, err
}
