package e2bhttp

import (
	"cmp"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// Answers are built field by field, so that nothing of a record leaks by
// default. They omit and never send null, which crashes the Python SDK.

// The least that E2B's schema and SDKs take, for a Runtime that does not say.
const (
	leastEnvdVersion = "0.1.0"
	leastCPUCount    = 1
	leastMemoryMB    = 128
)

type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	ClientID    string `json:"clientID"` // required, though E2B has deprecated it
	EnvdVersion string `json:"envdVersion"`
	Alias       string `json:"alias,omitzero"`
}

type access struct {
	Domain          string `json:"domain,omitzero"`
	EnvdAccessToken string `json:"envdAccessToken,omitzero"`
	NetworkInfo
}

// connection answers create, connect and resume.
type connection struct {
	identity
	access
	TrafficAccessToken string `json:"trafficAccessToken,omitzero"`
}

type listItem struct {
	identity
	State      sandbox.State     `json:"state"`
	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	CPUCount   int               `json:"cpuCount"`
	MemoryMB   int               `json:"memoryMB"`
	DiskSizeMB int               `json:"diskSizeMB"`
	Metadata   map[string]string `json:"metadata,omitzero"`
}

// detail answers GET.
type detail struct {
	listItem
	access
	Lifecycle lifecycle `json:"lifecycle"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func newIdentity(sb *sandbox.Sandbox) identity {
	return identity{
		SandboxID: sb.ID, TemplateID: sb.TemplateID, ClientID: "e2bnet",
		EnvdVersion: cmp.Or(sb.Instance.EnvdVersion, leastEnvdVersion), Alias: sb.Instance.Alias,
	}
}

func newAccess(sb *sandbox.Sandbox) access {
	return access{Domain: sb.Instance.Domain, EnvdAccessToken: sb.Instance.EnvdToken.Reveal(), NetworkInfo: showNetwork(sb.Network)}
}

func (h *Handler) newConnection(sb sandbox.Sandbox) connection {
	c := connection{identity: newIdentity(&sb), access: newAccess(&sb)}
	if sb.Network.Ingress.Private() {
		c.TrafficAccessToken = network.TrafficToken(h.tokenKey, sb.ID).Reveal()
	}
	return c
}

func newListItem(sb *sandbox.Sandbox) listItem {
	item := listItem{
		identity: newIdentity(sb), State: sandbox.Paused, StartedAt: sb.StartedAt.UTC(), EndAt: sb.EndAt.UTC(),
		CPUCount: cmp.Or(sb.Instance.CPUCount, leastCPUCount), MemoryMB: cmp.Or(sb.Instance.MemoryMB, leastMemoryMB),
		DiskSizeMB: sb.Instance.DiskSizeMB, Metadata: sb.Metadata,
	}
	if sb.State == sandbox.Running {
		item.State = sandbox.Running
	}
	return item
}

func newDetail(sb *sandbox.Sandbox) detail {
	d := detail{listItem: newListItem(sb), access: newAccess(sb), Lifecycle: lifecycle{OnTimeout: "kill", AutoResume: sb.Lifecycle.AutoResume}}
	if sb.Lifecycle.AutoPause {
		d.Lifecycle.OnTimeout = "pause"
	}
	return d
}
