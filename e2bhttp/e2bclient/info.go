package e2bclient

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// Summary describes a sandbox in a list.
type Summary struct {
	ID         string `json:"sandboxID"`
	TemplateID string `json:"templateID"`
	// Alias is another name of the template.
	Alias string `json:"alias,omitzero"`
	// State is sandbox.Running or sandbox.Paused.
	State      sandbox.State     `json:"state"`
	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	CPUCount   int               `json:"cpuCount"`
	MemoryMB   int               `json:"memoryMB"`
	DiskSizeMB int               `json:"diskSizeMB"`
	Metadata   map[string]string `json:"metadata,omitzero"`
}

// Info is the result of Get. Only Create and Connect return a sandbox's tokens.
type Info struct {
	Summary
	// Network is as its owner wrote it, without the proxy password. For a key with
	// a scope, a header value may be network.Redacted.
	Network network.Config `json:"network,omitzero"`
	// NetworkStatus says whether Network is in force.
	NetworkStatus NetworkStatus `json:"networkStatus,omitzero"`
	// EffectiveNetwork is nil unless the sandbox has a ceiling. It then has the
	// AllowOut and DenyOut that are enforced.
	EffectiveNetwork *network.Egress `json:"effectiveNetwork,omitzero"`
	// Lifecycle never has DiskOnly set, because servers do not report it.
	Lifecycle sandbox.Lifecycle `json:"lifecycle,omitzero"`
	// PauseMode says what the pause saved: "full" for the memory and the disk, or
	// "filesystem" for the disk only. It is empty until a pause has finished, and
	// on older servers.
	PauseMode string `json:"pauseMode,omitzero"`
}

// NetworkStatus says whether a stored network is in force. It is empty if the
// server does not say, as E2B's does not.
type NetworkStatus string

// The values of NetworkStatus.
const (
	NetworkEnforced NetworkStatus = wire.NetworkEnforced
	// NetworkPending means that an earlier network, which may be wider, can still be in force.
	NetworkPending NetworkStatus = wire.NetworkPending
)

// LogValue logs i without its secrets.
func (i Info) LogValue() slog.Value {
	return slog.GroupValue(slog.String("id", i.ID), slog.String("state", string(i.State)), slog.Any("network", i.Network))
}

// Get describes a sandbox. It does not resume the sandbox or extend its timeout.
func (c *Client) Get(ctx context.Context, id string) (Info, error) {
	return c.fetchInfo(ctx, callOn(http.MethodGet, "/sandboxes/", id, ""))
}

func (c *Client) fetchInfo(ctx context.Context, x *call) (Info, error) {
	detail, err := fetch(ctx, c, x, func(d wire.Detail) bool { return d.ID != "" })
	info := Info{
		Summary: Summary(detail.Summary), Network: detail.Config(), NetworkStatus: NetworkStatus(detail.NetworkStatus), PauseMode: detail.PauseMode,
		Lifecycle: sandbox.Lifecycle{AutoPause: detail.Lifecycle.OnTimeout == wire.OnTimeoutPause, AutoResume: detail.Lifecycle.AutoResume},
	}
	if lists := detail.EffectiveNetwork; lists != nil {
		info.EffectiveNetwork = &network.Egress{AllowOut: lists.AllowOut, DenyOut: lists.DenyOut}
	}
	return info, err
}

// ListOptions selects sandboxes. The zero value selects all, newest first.
// Older servers ignore Template, StartedAfter and OldestFirst.
type ListOptions struct {
	// State, if set, is sandbox.Running or sandbox.Paused.
	State sandbox.State
	// Metadata selects the sandboxes that have all of these pairs.
	Metadata     map[string]string
	Template     string
	StartedAfter time.Time
	OldestFirst  bool
	// PageSize is the number of sandboxes per request, at most 100. Zero means 100.
	PageSize int
}

// List yields the key's sandboxes, and fetches each page only when the caller
// reaches it. The sequence ends after an error. If the server cannot read some
// records, List yields all the others and then an [*UnreadableError].
func (c *Client) List(ctx context.Context, o ListOptions) iter.Seq2[Summary, error] {
	return func(yield func(Summary, error) bool) {
		query, seen := o.query(), map[string]bool{}
		var missing UnreadableError
		for {
			x := newCall(http.MethodGet, strings.TrimSuffix("/v2/sandboxes?"+query.Encode(), "?"))
			page, err := fetch(ctx, c, x, func(page []wire.Summary) bool {
				return !slices.ContainsFunc(page, func(s wire.Summary) bool { return s.ID == "" })
			})
			next := x.responseHeader.Get("X-Next-Token")
			if err == nil && seen[next] {
				err = x.failed(errors.New("the server sent the same X-Next-Token twice, so the list would never end"))
			}
			if err != nil {
				yield(Summary{}, err)
				return
			}
			for _, summary := range page {
				if !yield(Summary(summary), nil) {
					return
				}
			}
			if missing.add(x.responseHeader); next == "" {
				if missing.Count > 0 {
					yield(Summary{}, x.failed(&missing))
				}
				return
			}
			seen[next] = true
			query.Set("nextToken", next)
		}
	}
}

func (o ListOptions) query() url.Values {
	query := url.Values{}
	set := func(name, value string, given bool) {
		if given {
			query.Set(name, value)
		}
	}
	set("state", string(o.State), o.State != "")
	set("metadata", metadataFilter(o.Metadata), len(o.Metadata) > 0)
	set("template", o.Template, o.Template != "")
	set("startedAfter", o.StartedAfter.UTC().Format(time.RFC3339Nano), !o.StartedAfter.IsZero())
	set("order", "asc", o.OldestFirst)
	set("limit", strconv.Itoa(o.PageSize), o.PageSize != 0)
	return query
}

// metadataFilter encodes each key and value twice, as the official SDKs do.
func metadataFilter(metadata map[string]string) string {
	escape := func(text string) string {
		return url.QueryEscape(strings.ReplaceAll(url.QueryEscape(text), "+", "%20"))
	}
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		pairs = append(pairs, escape(key)+"="+escape(metadata[key]))
	}
	return strings.Join(pairs, "&")
}
