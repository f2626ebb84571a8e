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

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	defaultTemplate = "base"
	defaultTimeout  = 5 * time.Minute
)

// Sandbox is a running sandbox, with what it takes to reach it.
type Sandbox struct {
	ID         string `json:"sandboxID"`
	TemplateID string `json:"templateID"`
	// Domain is the base of its URLs: the server's word, or else the Client's.
	Domain string `json:"domain"`
	// TrafficToken, sent in network.TrafficTokenHeader, opens the URLs of a
	// sandbox that allows no public traffic.
	TrafficToken network.Secret `json:"trafficAccessToken,omitzero"`
	// EnvdVersion and EnvdToken are those of E2B's agent in the sandbox.
	EnvdVersion string         `json:"envdVersion"`
	EnvdToken   network.Secret `json:"envdAccessToken,omitzero"`
}

// URL returns the address of one of the sandbox's ports, with no final slash.
// It is https, unless the Domain is localhost or under it.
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
	// TemplateID is what it starts from. Empty means "base".
	TemplateID string
	// Timeout is how long it runs. Zero means 5 minutes.
	Timeout   time.Duration
	Metadata  map[string]string
	Env       map[string]network.Secret
	Network   network.Config
	Lifecycle sandbox.Lifecycle
	// IdempotencyKey, such as a UUID, makes the create safe to repeat: the same
	// key and options give the same sandbox. It needs a server that has
	// POST /v2/sandboxes and heeds the key.
	IdempotencyKey string
}

// LogValue logs o without its secrets.
func (o CreateOptions) LogValue() slog.Value {
	return slog.GroupValue(slog.String("templateID", o.TemplateID), slog.Duration("timeout", o.Timeout), slog.Any("network", o.Network))
}

type createBody struct {
	TemplateID          string                    `json:"templateID"`
	Timeout             int32                     `json:"timeout"`
	Metadata            map[string]string         `json:"metadata,omitempty"`
	Env                 map[string]network.Secret `json:"envVars,omitempty"`
	Secure              bool                      `json:"secure,omitzero"`
	AllowInternetAccess *bool                     `json:"allow_internet_access,omitzero"`
	Network             e2bhttp.Network           `json:"network,omitzero"`
	AutoPause           bool                      `json:"autoPause,omitzero"`
	AutoPauseMemory     *bool                     `json:"autoPauseMemory,omitzero"`
	AutoResume          struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume,omitzero"`
}

// Create starts a sandbox. After an error with no answer, or with a status of
// 500 or more, one may exist all the same, until its timeout.
func (c *Client) Create(ctx context.Context, o CreateOptions) (Sandbox, error) {
	timeout, invalid := seconds(cmp.Or(o.Timeout, defaultTimeout))
	config := o.Network.Clone() // in which no list of rules is null
	body := createBody{
		TemplateID: cmp.Or(strings.TrimSpace(o.TemplateID), defaultTemplate), Timeout: timeout, Metadata: o.Metadata, Env: o.Env,
		AllowInternetAccess: config.AllowInternetAccess, Network: e2bhttp.Network{Egress: config.Egress, Ingress: config.Ingress},
		AutoPause: o.Lifecycle.AutoPause, AutoPauseMemory: memoryField(o.Lifecycle.DiskOnly),
	}
	body.AutoResume.Enabled = o.Lifecycle.AutoResume

	// Every server has the first route, but those that lack the second ignore the key.
	x := newCall(http.MethodPost, "/sandboxes")
	if key := strings.TrimSpace(o.IdempotencyKey); key == "" {
		x.once, body.Secure = true, true // E2B refuses private ingress without it
	} else {
		x.path = "/v2/sandboxes"
		x.header.Set("Idempotency-Key", key)
		if !httpguts.ValidHeaderFieldValue(key) {
			invalid = fmt.Errorf("IdempotencyKey %s has a control character; use a UUID", quote.Short(key))
		}
	}
	return c.fetchSandbox(ctx, withBody(x, body, invalid))
}

func (c *Client) fetchSandbox(ctx context.Context, x *call) (Sandbox, error) {
	sb, err := fetch(ctx, c, x, func(sb Sandbox) bool { return sb.ID != "" })
	if err == nil {
		sb.Domain = cmp.Or(sb.Domain, c.domain)
	}
	return sb, err
}

// memoryField is left out unless it is false: older servers do not know it.
func memoryField(diskOnly bool) *bool {
	if diskOnly {
		return new(bool)
	}
	return nil
}

type lifecycleBody struct {
	Timeout *int32 `json:"timeout,omitzero"`
	Memory  *bool  `json:"memory,omitzero"`
}

// ConnectOptions qualifies a connect.
type ConnectOptions struct {
	_ [0]func() // not comparable, so that it can gain any kind of field

	// Timeout is the least time that the sandbox then runs. Zero means 5 minutes.
	Timeout time.Duration
	// DiskOnly boots a paused sandbox afresh from its disk.
	DiskOnly bool
}

// Connect returns a sandbox with its tokens, and resumes it if it is paused.
func (c *Client) Connect(ctx context.Context, id string, o ConnectOptions) (Sandbox, error) {
	timeout, invalid := seconds(cmp.Or(o.Timeout, defaultTimeout))
	body := lifecycleBody{Timeout: &timeout, Memory: memoryField(o.DiskOnly)}
	return c.fetchSandbox(ctx, withBody(callOn(http.MethodPost, "/sandboxes/", id, "/connect"), body, invalid))
}

// PauseOptions qualifies a pause.
type PauseOptions struct {
	_ [0]func() // not comparable, so that it can gain any kind of field

	// DiskOnly drops the memory, so that the sandbox boots afresh on resume.
	DiskOnly bool
}

// Pause pauses a sandbox, and returns nil if it is paused already.
func (c *Client) Pause(ctx context.Context, id string, o PauseOptions) error {
	body := lifecycleBody{Memory: memoryField(o.DiskOnly)}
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
	return c.do(ctx, withBody(callOn(http.MethodPost, "/sandboxes/", id, "/timeout"), lifecycleBody{Timeout: &n}, invalid))
}

// Kill removes a sandbox, running or paused. If there is none, the error is
// sandbox.ErrNotFound.
func (c *Client) Kill(ctx context.Context, id string) error {
	return c.remove(ctx, callOn(http.MethodDelete, "/sandboxes/", id, ""))
}
