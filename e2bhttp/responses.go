package e2bhttp

import (
	"cmp"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/sandbox"
)

// Responses copy a record's fields one by one, so a new field of
// sandbox.Sandbox stays private by default.

const clientID = "e2bnet"

// The lowest values that E2B's schema and SDKs accept. They are used when the
// Runtime reports none.
const (
	minEnvdVersion = "0.1.0"
	minCPUCount    = 1
	minMemoryMB    = 128
)

func (h *Handler) newConnection(x *exchange, sb *sandbox.Sandbox) wire.Connection {
	return wire.Connection{
		Sandbox: wire.Sandbox{
			ID: sb.ID, TemplateID: sb.TemplateID, Domain: h.domainOf(x, sb),
			EnvdVersion: cmp.Or(sb.Instance.EnvdVersion, minEnvdVersion), EnvdToken: sb.Instance.EnvdToken,
			TrafficToken: sb.Network.Ingress.TrafficToken(h.tokenKey, sb.ID),
		},
		ClientID: clientID, Alias: sb.Instance.Alias, NetworkInfo: x.caller.networkOf(sb),
	}
}

// domainOf is never empty, because the SDKs would then send tokens to E2B's domain.
func (h *Handler) domainOf(x *exchange, sb *sandbox.Sandbox) string {
	if domain := cmp.Or(sb.Instance.Domain, h.domain); domain != "" {
		return domain
	}
	return wire.DomainOf(x.r.Host)
}

func newListItem(sb *sandbox.Sandbox) wire.ListItem {
	item := wire.ListItem{
		Summary: wire.Summary{
			ID: sb.ID, TemplateID: sb.TemplateID, Alias: sb.Instance.Alias,
			State: sandbox.Paused, StartedAt: sb.StartedAt.UTC(), EndAt: sb.EndAt.UTC(),
			CPUCount: cmp.Or(sb.Instance.CPUCount, minCPUCount), MemoryMB: cmp.Or(sb.Instance.MemoryMB, minMemoryMB),
			DiskSizeMB: sb.Instance.DiskSizeMB, Metadata: sb.Metadata,
		},
		ClientID: clientID, EnvdVersion: cmp.Or(sb.Instance.EnvdVersion, minEnvdVersion),
	}
	if sb.State == sandbox.Running {
		item.State = sandbox.Running
	}
	return item
}

func (h *Handler) newDetail(x *exchange, sb *sandbox.Sandbox) wire.Detail {
	d := wire.Detail{
		ListItem: newListItem(sb), Domain: h.domainOf(x, sb), EnvdToken: sb.Instance.EnvdToken,
		NetworkInfo: x.caller.networkOf(sb), NetworkStatus: networkStatus(sb), PauseMode: pauseMode(sb),
		Lifecycle: wire.Lifecycle{OnTimeout: wire.OnTimeoutKill, AutoResume: sb.Lifecycle.AutoResume},
	}
	if lists := sb.Network.Egress; hasCeiling(sb) {
		d.EffectiveNetwork = &wire.Lists{AllowOut: append([]string{}, lists.AllowOut...), DenyOut: append([]string{}, lists.DenyOut...)}
	}
	if sb.Lifecycle.AutoPause {
		d.Lifecycle.OnTimeout = wire.OnTimeoutPause
	}
	return d
}

func networkStatus(sb *sandbox.Sandbox) string {
	if sb.NetworkApplied() {
		return wire.NetworkEnforced
	}
	return wire.NetworkPending
}

// pauseMode is empty until the pause has finished, as on E2B.
func pauseMode(sb *sandbox.Sandbox) string {
	switch {
	case sb.State != sandbox.Paused:
		return ""
	case sb.DiskOnly:
		return wire.PauseModeFilesystem
	}
	return wire.PauseModeFull
}
