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

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// ErrNotFound is what [Options.Find] returns for a sandbox that is unknown, or
// that cannot take requests.
var ErrNotFound = errors.New("sandbox not found")

// Sandbox is what the gate needs to know of a sandbox.
type Sandbox struct {
	// Ingress is that of the sandbox's [network.Config]. The zero value is public.
	Ingress network.Ingress
	// Addr is where the gate reaches the sandbox's ports.
	Addr netip.Addr
	// Dial, if set, connects to a port instead: over a tunnel, say. It is called
	// only once the token has passed, so it is the place to wake a paused sandbox.
	Dial func(ctx context.Context, port uint16) (net.Conn, error)
}

// Options configure the handler.
type Options struct {
	// Find is required. It is called for each request, concurrently, before the
	// token is checked. The ID has at most 253 letters, digits, '-', '_' and '.'.
	// [ErrNotFound] gives 502; any other error is logged and gives 503.
	Find func(ctx context.Context, sandboxID string) (Sandbox, error)
	// TokenKey is required, and is the key from which the API derives traffic
	// tokens: see [network.TrafficToken].
	TokenKey network.Secret

	// Domain is the base of sandbox URLs, such as "sandboxes.example.com". A port
	// is ignored. Empty means any domain.
	Domain string
	// DialTimeout limits connecting to a sandbox, TLS included. Nothing limits
	// the exchange that follows. Zero means 30 seconds.
	DialTimeout time.Duration
	// Logger gets the host's faults as errors, and unreachable ports at debug
	// level. Nil means slog.Default.
	Logger *slog.Logger
}

const defaultDialTimeout = 30 * time.Second

type handler struct{ Options }

// NewHandler checks the options and returns the gate. Give it a listener or a
// domain of its own: http.ServeMux cleans paths that are the sandbox's to read.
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
	o.Domain = domain
	o.DialTimeout = cmp.Or(o.DialTimeout, defaultDialTimeout)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return &handler{o}, nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t, err := parseTarget(r, h.Domain)
	if err != nil {
		refuse(w, r, t, http.StatusBadRequest, err.Error())
		return
	}
	sb, err := h.find(r.Context(), t.id)
	if errors.Is(err, ErrNotFound) {
		refuse(w, r, t, http.StatusBadGateway, "the sandbox was not found; it may have timed out, or be paused")
		return
	}
	if err != nil {
		if r.Context().Err() == nil {
			h.Logger.ErrorContext(r.Context(), "ingress: find sandbox", "sandbox", t.id, "err", err)
		}
		refuse(w, r, t, http.StatusServiceUnavailable, "the sandbox could not be looked up; try again")
		return
	}
	if err := CheckToken(r, sb.Ingress, t.port, network.TrafficToken(h.TokenKey, t.id)); err != nil {
		refuse(w, r, t, http.StatusForbidden, err.Error())
		return
	}
	h.forward(w, r, t, sb)
}

func (h *handler) find(ctx context.Context, id string) (Sandbox, error) {
	sb, err := h.Find(ctx, id)
	// Dialling the unspecified address would reach the gate's own machine.
	if err == nil && sb.Dial == nil && (!sb.Addr.IsValid() || sb.Addr.Unmap().IsUnspecified()) {
		return Sandbox{}, errors.New("Options.Find gave a Sandbox with no address; set Addr or Dial, or return ErrNotFound")
	}
	return sb, err
}
