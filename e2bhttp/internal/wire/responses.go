package wire

import (
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// A response omits an empty field instead of sending null, which crashes the
// Python SDK.

// Sandbox holds what a client needs to reach a sandbox. It converts to
// e2bclient.Sandbox.
type Sandbox struct {
	ID           string         `json:"sandboxID"`
	TemplateID   string         `json:"templateID"`
	Domain       string         `json:"domain,omitzero"`
	TrafficToken network.Secret `json:"trafficAccessToken,omitzero"`
	EnvdVersion  string         `json:"envdVersion"`
	EnvdToken    network.Secret `json:"envdAccessToken,omitzero"`
}

// Connection is the response to create, connect and resume.
type Connection struct {
	Sandbox
	ClientID string `json:"clientID"` // required, although E2B has deprecated it
	Alias    string `json:"alias,omitzero"`
	NetworkInfo
	NetworkWarnings []network.Problem `json:"networkWarnings,omitempty"` // only from a create
}

// Summary describes a sandbox. It converts to e2bclient.Summary.
type Summary struct {
	ID         string            `json:"sandboxID"`
	TemplateID string            `json:"templateID"`
	Alias      string            `json:"alias,omitzero"`
	State      sandbox.State     `json:"state"`
	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	CPUCount   int               `json:"cpuCount"`
	MemoryMB   int               `json:"memoryMB"`
	DiskSizeMB int               `json:"diskSizeMB"`
	Metadata   map[string]string `json:"metadata,omitzero"`
}

// ListItem is one element of the response to a list.
type ListItem struct {
	Summary
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
}

// Detail is the response to GET /sandboxes/{id}.
type Detail struct {
	ListItem
	Domain    string         `json:"domain,omitzero"`
	EnvdToken network.Secret `json:"envdAccessToken,omitzero"`
	NetworkInfo
	NetworkStatus    string    `json:"networkStatus,omitzero"`
	EffectiveNetwork *Lists    `json:"effectiveNetwork,omitzero"` // only under a ceiling
	Lifecycle        Lifecycle `json:"lifecycle"`
	PauseMode        string    `json:"pauseMode,omitzero"`
}

// Explanation is the response to explain.
type Explanation struct {
	network.Decision
	NetworkStatus string `json:"networkStatus,omitzero"`
}

// Lists are the lists that are enforced.
type Lists struct {
	AllowOut []string `json:"allowOut"`
	DenyOut  []string `json:"denyOut"`
}

// Lifecycle says what happens when a sandbox times out.
type Lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

// The values of NetworkStatus, Lifecycle.OnTimeout and Detail.PauseMode.
const (
	NetworkEnforced     = "enforced"
	NetworkPending      = "pending"
	OnTimeoutKill       = "kill"
	OnTimeoutPause      = "pause"
	PauseModeFull       = "full"
	PauseModeFilesystem = "filesystem"
)

// Key describes an API key. Only the response to its creation has the Token.
type Key struct {
	ID        string         `json:"id"`
	Token     network.Secret `json:"key,omitzero"`
	Name      string         `json:"name"`
	Team      string         `json:"teamName"`
	Mask      KeyMask        `json:"mask"`
	CreatedAt time.Time      `json:"createdAt"`
}

// KeyMask is the part of a key that is safe to display.
type KeyMask struct {
	Prefix      string `json:"prefix"`
	ValueLength int    `json:"valueLength"`
	First       string `json:"maskedValuePrefix"`
	Last        string `json:"maskedValueSuffix"`
}
