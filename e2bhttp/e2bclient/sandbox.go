package e2bclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	defaultTemplate = "base"
	defaultTimeout  = 5 * time.Minute
)

// Sandbox is a running sandbox, with the details needed to reach it.
type Sandbox struct {
	ID         string `json:"sandboxID"`
	TemplateID string `json:"templateID"`
	// Domain is the base of its URLs: the server's value, or else the Client's.
	Domain string `json:"domain"`
	// TrafficToken gives access to the URLs of a sandbox that allows no public
	// traffic. Send it in network.TrafficTokenHeader.
	TrafficToken network.Secret `json:"trafficAccessToken,omitzero"`
	// EnvdVersion and EnvdToken belong to E2B's agent in the sandbox.
	EnvdVersion string         `json:"envdVersion"`
	EnvdToken   network.Secret `json:"envdAccessToken,omitzero"`
}

// URL returns the address of one of the sandbox's ports, with no trailing slash.
// The scheme is https, unless the Domain is localhost or a subdomain of it.
func (s Sandbox) URL(port uint16) string {
	scheme := "https"
	if name, _, _ := strings.Cut(s.Domain, ":"); strings.HasSuffix("."+name, ".localhost") {
		scheme = "http"
	}
	return fmt.Sprintf("%s://%d-%s.%s", scheme, port, s.ID, s.Domain)
}

// LogValue logs s without its tokens.
func (s Sandbox) LogValue() slog.Value {
	return slog.GroupValue(slog.String("id", s.ID), slog.String("templateID", s.TemplateID), slog.String("domain", s.Domain))
}

// CreateOptions describes a sandbox to create.
type CreateOptions struct {
	// TemplateID is the template to start from. Empty means "base".
	TemplateID string
	// Timeout is how long the sandbox runs. Zero means 5 minutes.
	Timeout   time.Duration
	Metadata  map[string]string
	Env       map[string]network.Secret
	Network   network.Config
	Lifecycle sandbox.Lifecycle
	// IAM describes the sandbox's identity tokens: see [IdentityPlaceholder].
	IAM sandbox.IAM
	// Extra holds the JSON text of fields that have no option here, such as "mcp"
	// and "volumeMounts". The values are Secrets because they often hold credentials.
	Extra map[string]network.Secret
	// IdempotencyKey, such as a UUID, makes the create safe to repeat: the same
	// key and options give the same sandbox. It needs a server that has
	// POST /v2/sandboxes and honors the key.
	IdempotencyKey string
}

// LogValue logs o without its secrets.
func (o CreateOptions) LogValue() slog.Value {
	return slog.GroupValue(slog.String("templateID", o.TemplateID), slog.Duration("timeout", o.Timeout), slog.Any("network", o.Network))
}

// Create starts a sandbox. If the request gets no response, or a status of 500
// or more, the sandbox may still have been created, and runs until its timeout.
func (c *Client) Create(ctx context.Context, o CreateOptions) (Sandbox, error) {
	timeout, invalid := seconds(cmp.Or(o.Timeout, defaultTimeout))
	config := o.Network.Clone() // Clone replaces nil rule lists, which would be sent as null
	body := wire.CreateRequest{
		CreateSettings: wire.CreateSettings{
			TemplateID: cmp.Or(strings.TrimSpace(o.TemplateID), defaultTemplate), Timeout: &timeout, Metadata: o.Metadata, Env: o.Env,
			AutoPause: o.Lifecycle.AutoPause, AutoPauseMemory: memoryField(o.Lifecycle.DiskOnly), AutoResume: wire.AutoResume{Enabled: o.Lifecycle.AutoResume},
		},
		AllowInternetAccess: config.AllowInternetAccess, Network: wire.Network{Egress: config.Egress, Ingress: config.Ingress},
	}

	// Every server has /sandboxes, but a server without /v2/sandboxes ignores the key.
	x := newCall(http.MethodPost, "/sandboxes")
	if key := strings.TrimSpace(o.IdempotencyKey); key == "" {
		x.notIdempotent, body.Secure = true, true // E2B rejects private ingress without "secure"
	} else {
		x.path = "/v2/sandboxes"
		x.header.Set("Idempotency-Key", key)
		if !httpguts.ValidHeaderFieldValue(key) {
			invalid = fmt.Errorf("IdempotencyKey %s has a control character; use a UUID", quote.Short(key))
		}
	}
	return c.fetchSandbox(ctx, withExtra(withBody(x, body, invalid), o))
}

// connected is the part of a wire.Connection that the client reads.
type connected struct {
	wire.Sandbox
	NetworkWarnings []network.Problem `json:"networkWarnings"`
}

func (c *Client) fetchSandbox(ctx context.Context, x *call) (Sandbox, error) {
	sb, err := fetch(ctx, c, x, func(sb connected) bool { return sb.ID != "" })
	if err == nil {
		sb.Domain = cmp.Or(sb.Domain, c.domain)
		c.warn(ctx, sb.ID, sb.NetworkWarnings)
	}
	return Sandbox(sb.Sandbox), err
}

// memoryField omits "memory" unless it is false, because older servers do not know it.
func memoryField(diskOnly bool) *bool {
	if diskOnly {
		return new(bool)
	}
	return nil
}

// ConnectOptions configures Connect.
type ConnectOptions struct {
	// Timeout is the minimum time that the sandbox runs from now. Zero means 5 minutes.
	Timeout time.Duration
	// DiskOnly reboots a paused sandbox from its disk.
	DiskOnly bool
}

// Connect returns a sandbox with its tokens, and resumes it if it is paused.
func (c *Client) Connect(ctx context.Context, id string, o ConnectOptions) (Sandbox, error) {
	timeout, invalid := seconds(cmp.Or(o.Timeout, defaultTimeout))
	body := wire.ConnectRequest{Timeout: &timeout, Memory: memoryField(o.DiskOnly)}
	return c.fetchSandbox(ctx, withBody(callOn(http.MethodPost, "/sandboxes/", id, "/connect"), body, invalid))
}

// PauseOptions configures Pause.
type PauseOptions struct {
	// DiskOnly drops the memory, so that the sandbox reboots on resume.
	DiskOnly bool
}

// Pause pauses a sandbox, and returns nil if it is already paused.
func (c *Client) Pause(ctx context.Context, id string, o PauseOptions) error {
	body := wire.PauseRequest{Memory: memoryField(o.DiskOnly)}
	err := c.do(ctx, withBody(callOn(http.MethodPost, "/sandboxes/", id, "/pause"), body, nil))
	if errors.Is(err, sandbox.ErrNotRunning) {
		return nil
	}
	if hasStatus(err, http.StatusConflict) { // other servers do not say why
		if info, getErr := c.Get(ctx, id); getErr == nil && info.State == sandbox.Paused {
			return nil
		}
	}
	return err
}

// SetTimeout makes a running sandbox end after timeout, sooner or later than before.
func (c *Client) SetTimeout(ctx context.Context, id string, timeout time.Duration) error {
	n, invalid := seconds(timeout)
	return c.do(ctx, withBody(callOn(http.MethodPost, "/sandboxes/", id, "/timeout"), wire.TimeoutRequest{Timeout: &n}, invalid))
}

// ExtendTimeout keeps a running sandbox alive for at least d from now. Unlike
// SetTimeout, it never shortens the timeout. Servers raise d to 15 seconds, and
// reject more than one hour.
func (c *Client) ExtendTimeout(ctx context.Context, id string, d time.Duration) error {
	n, invalid := seconds(d)
	return c.do(ctx, withBody(callOn(http.MethodPost, "/sandboxes/", id, "/refreshes"), wire.RefreshRequest{Duration: &n}, invalid))
}

// Kill removes a sandbox, running or paused. If there is none, the error is
// sandbox.ErrNotFound.
func (c *Client) Kill(ctx context.Context, id string) error {
	return c.remove(ctx, callOn(http.MethodDelete, "/sandboxes/", id, ""))
}
