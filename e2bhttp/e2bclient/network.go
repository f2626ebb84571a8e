package e2bclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// Errors of EditNetwork, which has then written nothing. Test for them with errors.Is.
var (
	// ErrNoETag is for a server that cannot make a write depend on a read.
	ErrNoETag = errors.New("the server gives no ETag")
	// ErrLossy is for a network that cannot be written back whole.
	ErrLossy = errors.New("writing the network back would lose part of it")
)

const (
	// Each lost attempt is another writer's success, so this many may write at once.
	mostEdits        = 100
	firstEditPause   = 4 * time.Millisecond
	longestEditPause = 500 * time.Millisecond
)

// UpdateNetwork replaces a running sandbox's egress settings. What u omits is
// cleared, AllowInternetAccess too. To keep the rest, use EditNetwork.
func (c *Client) UpdateNetwork(ctx context.Context, id string, u network.Update) error {
	return c.do(ctx, updateCall(id, u))
}

func updateCall(id string, u network.Update) *call {
	var invalid error
	if u.AllowPublicTraffic != nil || u.MaskRequestHost != "" || len(u.HTTPSPorts) > 0 { // E2B would ignore them
		invalid = errors.New("AllowPublicTraffic, MaskRequestHost and HTTPSPorts cannot change after create; leave them out")
	}
	u.Egress = network.Config{Egress: u.Egress}.Clone().Egress // in which no list of rules is null
	return withBody(callOn(http.MethodPut, "/sandboxes/", id, "/network"), u, invalid)
}

// EditNetwork reads a sandbox's egress settings, lets edit change them, and
// writes them back unless someone else has written meanwhile. It then starts
// again, so edit may run several times. An error from edit is returned as it is.
//
// It needs a server that sends an ETag and heeds If-Match, as package e2bhttp
// does. Without the ETag it returns ErrNoETag. It returns ErrLossy if the
// network has a field that this version does not know, or a proxy with a
// username and edit does not set its password, which no server shows. After
// losing 100 times it returns e2bhttp.ErrStale.
func (c *Client) EditNetwork(ctx context.Context, id string, edit func(*network.Update) error) error {
	for lost := 0; ; lost++ {
		put, err := c.prepareEdit(ctx, id, edit)
		if err != nil {
			return err
		}
		err = c.do(ctx, put)
		var refusal *e2bhttp.Error
		switch overtaken := errors.As(err, &refusal) && (refusal.Status == http.StatusPreconditionFailed || refusal.Is(sandbox.ErrConflict)); {
		case overtaken && put.doubt != nil: // perhaps by this very write, which must not be made twice
			return put.failed(fmt.Errorf("the edit may or may not be stored; read the network to see: %w", put.doubt))
		case !overtaken, lost+1 == mostEdits:
			return err
		}
		if err := sleep(ctx, backoff(firstEditPause, longestEditPause, lost)); err != nil {
			return put.failed(err)
		}
	}
}

// prepareEdit reads and edits, and returns the write.
func (c *Client) prepareEdit(ctx context.Context, id string, edit func(*network.Update) error) (*call, error) {
	get := callOn(http.MethodGet, "/sandboxes/", id, "")
	info, err := c.fetchInfo(ctx, get)
	if err != nil {
		return nil, err
	}
	etag := get.answerHeader.Get("Etag")
	if etag == "" {
		return nil, get.failed(fmt.Errorf("%w, so an edit could undo someone else's; use UpdateNetwork with the whole network", ErrNoETag))
	}
	if err := unknownField(get.answer); err != nil {
		return nil, get.failed(fmt.Errorf("%w: %w; upgrade this library, or use UpdateNetwork with the whole network", ErrLossy, err))
	}
	u := network.Update{Egress: info.Network.Egress, AllowInternetAccess: info.Network.AllowInternetAccess}
	hidden := lacksPassword(u.Proxy)
	if err := edit(&u); err != nil {
		return nil, err
	}
	if hidden && lacksPassword(u.Proxy) {
		return nil, get.failed(fmt.Errorf("%w: the server does not show the proxy's password; set Proxy.Password in the edit, or use UpdateNetwork", ErrLossy))
	}
	put := updateCall(id, u)
	put.header.Set("If-Match", etag)
	return put, nil
}

func lacksPassword(p *network.Proxy) bool { return p != nil && p.Username != "" && p.Password.IsZero() }

// unknownField looks at the network of an answer that is known to decode.
func unknownField(answer []byte) error {
	var raw struct {
		Network json.RawMessage `json:"network"`
	}
	if err := json.Unmarshal(answer, &raw); err != nil || raw.Network == nil {
		return err
	}
	strict := json.NewDecoder(bytes.NewReader(raw.Network))
	strict.DisallowUnknownFields()
	return strict.Decode(new(e2bhttp.Network))
}

type explainBody struct {
	Host string     `json:"host,omitzero"`
	IP   netip.Addr `json:"ip"`
	Port uint16     `json:"port"`
}

// Explain asks whether a sandbox may open a TCP connection to d, and why. The
// server resolves and dials nothing. E2B itself does not have this route.
func (c *Client) Explain(ctx context.Context, id string, d network.Destination) (network.Decision, error) {
	var invalid error
	if !d.Addr.IsValid() {
		invalid = errors.New("the destination has no Addr; give an address and port, even with a Host")
	}
	body := explainBody{Host: strings.TrimSpace(d.Host), IP: d.Addr.Addr(), Port: d.Addr.Port()}
	x := withBody(callOn(http.MethodPost, "/sandboxes/", id, "/network/explain"), body, invalid)
	return fetch(ctx, c, x, func(d network.Decision) bool { return d.Reason != "" })
}
