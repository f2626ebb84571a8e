package e2bhttp

import (
	"bytes"
	"io"
	"log/slog"
	"net/http"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/jsonscan"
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
// Give the result to network.Profile.Admit, which judges it against the stored
// network. Pass either's error to [WriteError] or [AsError].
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
	info := wire.NewNetworkInfo(c.Clone(), wire.AllRules)
	return NetworkInfo{info.AllowInternetAccess, (*Network)(info.Network)}
}

// LogValue logs n without its secrets.
func (n NetworkInfo) LogValue() slog.Value {
	return wire.NetworkInfo{AllowInternetAccess: n.AllowInternetAccess, Network: (*wire.Network)(n.Network)}.Config().LogValue()
}
