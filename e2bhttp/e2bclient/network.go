package e2bclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// Errors that EditNetwork returns before it writes anything. Test for them with errors.Is.
var (
	// ErrNoETag means that the server does not support conditional writes.
	ErrNoETag = errors.New("the server gives no ETag")
	// ErrLossy means that writing the network back would lose part of it.
	ErrLossy = errors.New("writing the network back would lose part of it")
)

const (
	// Each conflict means that another writer succeeded, so this many can write at once.
	maxEditAttempts = 100
	minEditBackoff  = 4 * time.Millisecond
	maxEditBackoff  = 500 * time.Millisecond
)

// UpdateNetwork replaces a running sandbox's egress settings, and clears each one
// that u omits. To keep them, use PatchNetwork or EditNetwork. Package e2bhttp keeps an omitted
// AllowInternetAccess, which E2B's server clears. Any warnings go to Options.OnWarnings.
func (c *Client) UpdateNetwork(ctx context.Context, id string, u network.Update) error {
	return c.update(ctx, id, updateCall(id, u))
}

// PatchNetwork adds and removes entries and rules in one atomic step, and keeps the
// rest. It also works on a paused sandbox. If the destination of a removed entry
// is allowed by another one, the removal gets a warning, or else an [*Error] whose
// Code is "still_allowed". E2B itself does not have this route.
func (c *Client) PatchNetwork(ctx context.Context, id string, p network.Patch) error {
	return c.UpdateNetwork(ctx, id, network.Update{Patch: &p})
}

// Allow is PatchNetwork for adding entries to AllowOut. Where the platform supports
// it, an entry can expire: "pypi.org for 5m".
func (c *Client) Allow(ctx context.Context, id string, entries ...string) error {
	return c.PatchNetwork(ctx, id, network.Patch{Add: network.Additions{AllowOut: entries}})
}

// Revoke is PatchNetwork for removing entries from AllowOut.
func (c *Client) Revoke(ctx context.Context, id string, entries ...string) error {
	return c.PatchNetwork(ctx, id, network.Patch{Remove: network.Removals{AllowOut: entries}})
}

func (c *Client) update(ctx context.Context, id string, put *call) error {
	err := c.do(ctx, put)
	if err == nil {
		c.warn(ctx, id, wire.ParseWarnings(put.responseHeader))
	}
	return err
}

func (c *Client) warn(ctx context.Context, id string, warnings []network.Problem) {
	if c.onWarnings != nil && len(warnings) > 0 {
		c.onWarnings(ctx, id, warnings)
	}
}

func updateCall(id string, u network.Update) *call {
	method := http.MethodPut
	if u.Patch != nil {
		method = http.MethodPatch
	}
	return withUpdate(callOn(method, "/sandboxes/", id, "/network"), u)
}

func withUpdate(x *call, u network.Update) *call {
	if u.Patch == nil {
		u.Egress = withoutNulls(u.Egress)
		return withBody(x, u, rejectCreateOnly(u.Ingress))
	}
	patch := *u.Patch
	patch.Add.Rules = withoutNulls(network.Egress{Rules: patch.Add.Rules}).Rules
	var invalid error
	if !reflect.DeepEqual(u, network.Update{Patch: u.Patch}) {
		invalid = errors.New("the update has a Patch and other fields; set one or the other")
	}
	return withBody(x, patch, invalid)
}

// withoutNulls replaces nil rule lists, which would be sent as null.
func withoutNulls(e network.Egress) network.Egress { return network.Config{Egress: e}.Clone().Egress }

// rejectCreateOnly reports an ingress field that is set, because E2B would
// silently ignore it in an update.
func rejectCreateOnly(ingress network.Ingress) error {
	fields := reflect.ValueOf(ingress)
	for i := range fields.NumField() {
		field := fields.Field(i)
		if empty := field.IsZero() || field.Kind() == reflect.Slice && field.Len() == 0; !empty {
			return fmt.Errorf("%s cannot change after create; leave it out", fields.Type().Field(i).Name)
		}
	}
	return nil
}

// EditNetwork reads a sandbox's egress settings, lets edit change them, and
// writes them back. If another client has written in the meantime, EditNetwork
// starts again, so edit may run several times. An error from edit is returned
// unchanged.
//
// The server must send an ETag and honor If-Match, as package e2bhttp does.
// Without the ETag, EditNetwork returns ErrNoETag. It returns ErrLossy if the
// network has a field that this version does not know. It also returns ErrLossy
// if edit changes a proxy that has a username, and does not set the password: no
// server returns it, and package e2bhttp keeps it only for the same proxy. After 100
// conflicts it returns ErrStale.
func (c *Client) EditNetwork(ctx context.Context, id string, edit func(*network.Update) error) error {
	for conflicts := 0; ; conflicts++ {
		put, err := c.prepareEdit(ctx, id, edit)
		if err != nil {
			return err
		}
		err = c.update(ctx, id, put)
		var apiErr *Error
		switch conflict := errors.As(err, &apiErr) && (apiErr.Status == http.StatusPreconditionFailed || apiErr.Is(sandbox.ErrConflict)); {
		case conflict && put.uncertain != nil: // the conflict may be with this same write, which must not be applied twice
			return put.failed(fmt.Errorf("the edit may or may not be stored; read the network to see: %w", put.uncertain))
		case !conflict, conflicts+1 == maxEditAttempts:
			return err
		}
		if err := sleep(ctx, backoff(minEditBackoff, maxEditBackoff, conflicts)); err != nil {
			return put.failed(err)
		}
	}
}

// prepareEdit reads and edits the network, and returns the PUT to send.
func (c *Client) prepareEdit(ctx context.Context, id string, edit func(*network.Update) error) (*call, error) {
	get := callOn(http.MethodGet, "/sandboxes/", id, "")
	info, err := c.fetchInfo(ctx, get)
	if err != nil {
		return nil, err
	}
	etag := get.responseHeader.Get("Etag")
	if etag == "" {
		return nil, get.failed(fmt.Errorf("%w, so an edit could undo someone else's; use UpdateNetwork with the whole network", ErrNoETag))
	}
	if err := unknownField(get.responseBody); err != nil {
		return nil, get.failed(fmt.Errorf("%w: %w; upgrade this library, or use UpdateNetwork with the whole network", ErrLossy, err))
	}
	u := network.Update{Egress: info.Network.Egress, AllowInternetAccess: info.Network.AllowInternetAccess}
	stored := info.Network.Clone().Egress.Proxy
	if err := edit(&u); err != nil {
		return nil, err
	}
	if lacksPassword(stored) && lacksPassword(u.Proxy) && !reflect.DeepEqual(stored, u.Proxy) {
		return nil, get.failed(fmt.Errorf("%w: the server does not show the proxy's password; set Proxy.Password in the edit, or use UpdateNetwork", ErrLossy))
	}
	put := updateCall(id, u)
	put.header.Set("If-Match", etag)
	return put, nil
}

func lacksPassword(p *network.Proxy) bool { return p != nil && p.Username != "" && p.Password.IsZero() }

// unknownField reports an unknown network field in a response that has already been decoded.
func unknownField(body []byte) error {
	var raw struct {
		Network json.RawMessage `json:"network"`
	}
	if err := json.Unmarshal(body, &raw); err != nil || raw.Network == nil {
		return err
	}
	strict := json.NewDecoder(bytes.NewReader(raw.Network))
	strict.DisallowUnknownFields()
	return strict.Decode(new(wire.Network))
}

// Explanation is the verdict of a sandbox's stored network.
type Explanation struct {
	network.Decision
	// NetworkStatus says whether that network is in force.
	NetworkStatus NetworkStatus `json:"networkStatus,omitzero"`
}

// Explain asks whether a sandbox may reach d, and why. The server resolves and
// dials nothing. E2B itself does not have this route.
//
// A Host alone means TCP port 443. For another port without an address, set d.Addr
// to netip.AddrPortFrom(netip.Addr{}, port). The verdict is then the one for an
// address that no entry lists. Older servers explain only TCP to an address.
func (c *Client) Explain(ctx context.Context, id string, d network.Destination) (Explanation, error) {
	body := wire.ExplainRequest{Host: strings.TrimSpace(d.Host), Method: d.Method, Path: d.Path}
	var invalid error
	if d.Addr.IsValid() {
		body.IP = d.Addr.Addr().String()
	} else if body.Host == "" {
		invalid = errors.New("the destination has no Addr and no Host; give one or both")
	}
	if port := int(d.Addr.Port()); port != 0 {
		body.Port = &port
	}
	if d.Protocol != network.ProtocolTCP { // older servers reject the field
		body.Protocol = string(d.Protocol)
	}
	x := withBody(callOn(http.MethodPost, "/sandboxes/", id, "/network/explain"), body, invalid)
	return fetch(ctx, c, x, func(e Explanation) bool { return e.Reason != "" })
}
