package e2bhttp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/network"
)

// DecodeCreate reads and validates the network fields of a create request. It
// puts the body back, so call it first and then decode your own fields as you
// always have. Give its error to [WriteError] or [AsError].
func DecodeCreate(r *http.Request, profile network.Profile) (network.Config, error) {
	body, err := readBody(r, profile)
	if err != nil {
		return network.Config{}, err
	}
	r.Body = io.NopCloser(bytes.NewReader(jsonscan.TrimBOM(body)))
	return profile.ParseCreate(body)
}

// DecodeUpdate reads and validates the body of PUT /sandboxes/{id}/network.
// Give its error to [WriteError] or [AsError].
func DecodeUpdate(r *http.Request, profile network.Profile) (network.Update, error) {
	body, err := readBody(r, profile)
	if err != nil {
		return network.Update{}, err
	}
	return profile.ParseUpdate(body)
}

// NetworkInfo is the network's part of the answers to create, connect and GET.
// Embed it in your own answer. Its JSON holds header values in clear, as E2B's
// does, so that a client can read, change and write back.
type NetworkInfo struct {
	AllowInternetAccess *bool    `json:"allowInternetAccess,omitzero"`
	Network             *Network `json:"network,omitzero"`
}

// Network is the "network" object of a request or an answer.
type Network struct {
	network.Egress
	network.Ingress
}

// NewNetworkInfo returns c as its owner wrote it, but for the proxy's password.
// It shares no memory with c.
func NewNetworkInfo(c network.Config) NetworkInfo { return showNetwork(c.Clone()) }

// showNetwork takes over c.
func showNetwork(c network.Config) NetworkInfo {
	info, e, i := NetworkInfo{AllowInternetAccess: c.AllowInternetAccess}, c.Egress, c.Ingress
	if e.Proxy != nil {
		e.Proxy = &network.Proxy{Address: e.Proxy.Address, Username: e.Proxy.Username, TLS: e.Proxy.TLS}
	}
	if e.AllowOut != nil || e.DenyOut != nil || e.DNSServers != nil || e.Rules != nil || e.Proxy != nil ||
		i.AllowPublicTraffic != nil || i.MaskRequestHost != "" || i.HTTPSPorts != nil {
		info.Network = &Network{Egress: e, Ingress: i}
	}
	return info
}

// LogValue logs n without its secrets.
func (n NetworkInfo) LogValue() slog.Value {
	c := network.Config{AllowInternetAccess: n.AllowInternetAccess}
	if n.Network != nil {
		c.Egress, c.Ingress = n.Network.Egress, n.Network.Ingress
	}
	return c.LogValue()
}

// NetworkHandler serves PUT .../{id}/network for a host that has its own
// records, login and router. It takes the sandbox's ID from the path segment
// before "/network", so it needs nothing of the router.
type NetworkHandler struct {
	// Update is required. It gets validated input, and must check that the
	// caller owns the sandbox, store network.Config.Replace of u, and apply it.
	// Nil gives 204. For its errors, see [AsError]. The request's context does
	// not end when the client hangs up, so that no update stops halfway.
	Update func(r *http.Request, sandboxID string, u network.Update) error
	// Profile is what the platform enforces. All else is refused.
	Profile network.Profile
	// Timeout ends the context that Update gets. Zero means one minute.
	Timeout time.Duration
	// Logger gets the causes of 5xx answers. Nil means slog.Default.
	Logger *slog.Logger
}

// ServeHTTP answers one update.
func (h *NetworkHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	arrived := limitBodyTime(w, r)
	respond(w, r, h.Logger, func() error {
		if r.Method != http.MethodPut {
			return wrongMethod(w, r, http.MethodPut)
		}
		id, ok := idBeforeNetwork(r.URL.EscapedPath())
		if !ok || h.Update == nil {
			return errors.New(`e2bhttp: a NetworkHandler needs an Update, and a path that ends in "/{id}/network"`)
		}
		u, err := DecodeUpdate(r, h.Profile)
		if err != nil {
			return err
		}
		arrived()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), cmp.Or(h.Timeout, time.Minute))
		defer cancel()
		if err := h.Update(r.WithContext(ctx), id, u); err != nil {
			return err
		}
		w.WriteHeader(http.StatusNoContent)
		return nil
	})
}

func idBeforeNetwork(path string) (string, bool) {
	path, ok := strings.CutSuffix(path, "/network")
	id, err := url.PathUnescape(path[strings.LastIndexByte(path, '/')+1:])
	return id, ok && err == nil
}
