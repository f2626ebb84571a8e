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
	"github.com/e2bnet/e2bnet/internal/wire"
	"github.com/e2bnet/e2bnet/network"
)

// DecodeCreate reads and validates the network fields of a create request. It
// restores r.Body, so call it first and then decode your own fields as usual.
// Pass its error to [WriteError] or [AsError].
func DecodeCreate(r *http.Request, profile network.Profile) (network.Config, error) {
	body, err := readBody(r, profile)
	if err != nil {
		return network.Config{}, err
	}
	r.Body = io.NopCloser(bytes.NewReader(jsonscan.TrimBOM(body)))
	return profile.ParseCreate(body)
}

// DecodeUpdate reads and validates the body of PUT /sandboxes/{id}/network.
// Pass its error to [WriteError] or [AsError].
func DecodeUpdate(r *http.Request, profile network.Profile) (network.Update, error) {
	body, err := readBody(r, profile)
	if err != nil {
		return network.Update{}, err
	}
	return profile.ParseUpdate(body)
}

// NetworkInfo is the network part of the responses to create, connect and GET.
// Embed it in your own response. As on E2B, its JSON contains header values in
// plain text, so that a client can read the network, edit it and write it back.
type NetworkInfo struct {
	AllowInternetAccess *bool    `json:"allowInternetAccess,omitzero"`
	Network             *Network `json:"network,omitzero"`
}

// Network is the "network" object of a request or response.
type Network struct {
	network.Egress
	network.Ingress
}

// NewNetworkInfo returns c as its owner wrote it, without the proxy password.
// The result shares no memory with c.
func NewNetworkInfo(c network.Config) NetworkInfo {
	info := wire.NewNetworkInfo(c.Clone())
	return NetworkInfo{info.AllowInternetAccess, (*Network)(info.Network)}
}

// LogValue logs n without its secrets.
func (n NetworkInfo) LogValue() slog.Value {
	return wire.NetworkInfo{AllowInternetAccess: n.AllowInternetAccess, Network: (*wire.Network)(n.Network)}.Config().LogValue()
}

// NetworkHandler serves PUT .../{id}/network for a host that has its own
// records, authentication and router. It takes the sandbox's ID from the path segment
// before "/network", so it works in any router.
type NetworkHandler struct {
	// Update is required. It receives validated input. It must check that the
	// caller owns the sandbox, store the result of network.Config.Replace, and
	// apply it. A nil error gives 204; for other errors, see [AsError]. The
	// request's context is not canceled when the client disconnects, so that no
	// update stops halfway.
	Update func(r *http.Request, sandboxID string, u network.Update) error
	// Profile is what the platform enforces. Everything else is rejected.
	Profile network.Profile
	// Timeout limits the context that Update receives. Zero means one minute.
	Timeout time.Duration
	// Logger receives the causes of 5xx responses. Nil means slog.Default.
	Logger *slog.Logger
}

// ServeHTTP handles one update.
func (h *NetworkHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	bodyRead := limitBodyTime(w, r)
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
		bodyRead()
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
