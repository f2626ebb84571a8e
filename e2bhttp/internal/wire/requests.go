// Package wire declares the JSON bodies of E2B's API once, for both the server
// and the Go SDK. It also parses the base URL and API key that a client is given.
//
// On a request field, the "validate" tag holds the server's rules, and the
// "want" tag holds the fix that an error suggests.
package wire

import "github.com/e2bnet/e2bnet/network"

// CreateRequest is the body of POST /sandboxes.
type CreateRequest struct {
	CreateSettings
	Secure              bool    `json:"secure,omitzero"`
	AllowInternetAccess *bool   `json:"allow_internet_access,omitzero"`
	Network             Network `json:"network,omitzero"`
}

// CreateSettings is the part of a CreateRequest that is not about the network.
// The server decodes the other part with network.Profile.ParseCreate.
type CreateSettings struct {
	TemplateID      string                    `json:"templateID" validate:"required,max=256" want:"name a template, such as \"base\""`
	Timeout         *int32                    `json:"timeout,omitzero" validate:"omitnil,min=1" want:"give whole seconds, from 1 to 2147483647"`
	Metadata        map[string]string         `json:"metadata,omitempty" want:"write an object whose values are strings"`
	Env             map[string]network.Secret `json:"envVars,omitempty" want:"write an object whose values are strings"`
	AutoPause       bool                      `json:"autoPause,omitzero" want:"write true or false"`
	AutoPauseMemory *bool                     `json:"autoPauseMemory,omitzero" want:"write true or false"`
	AutoResume      AutoResume                `json:"autoResume,omitzero" want:"write {\"enabled\": true}"`
}

// AutoResume says whether inbound traffic resumes a paused sandbox.
type AutoResume struct {
	Enabled bool `json:"enabled"`
}

// TimeoutRequest is the body of POST /sandboxes/{id}/timeout.
type TimeoutRequest struct {
	Timeout *int32 `json:"timeout" validate:"required,min=0" want:"give whole seconds from now, from 0 to 2147483647"`
}

// RefreshRequest is the body of POST /sandboxes/{id}/refreshes.
type RefreshRequest struct {
	Duration *int32 `json:"duration,omitzero" validate:"omitnil,min=0,max=3600" want:"give whole seconds from now, from 15 to 3600"`
}

// PauseRequest is the body of POST /sandboxes/{id}/pause.
type PauseRequest struct {
	Memory *bool `json:"memory,omitzero" want:"write true or false"`
}

// ConnectRequest is the body of POST /sandboxes/{id}/connect and .../resume.
type ConnectRequest struct {
	Timeout   *int32 `json:"timeout,omitzero" validate:"omitnil,min=0" want:"give whole seconds from now, from 0 to 2147483647"`
	Memory    *bool  `json:"memory,omitzero" want:"write true or false"`
	AutoPause bool   `json:"autoPause,omitzero" validate:"isdefault" want:"set it on create"`
}

// ExplainRequest is the body of POST /sandboxes/{id}/network/explain.
type ExplainRequest struct {
	Host string `json:"host,omitzero" want:"write the name in the TLS hello or the Host header"`
	IP   string `json:"ip,omitzero" want:"write the destination's address, such as \"203.0.113.7\""`
	Port *int   `json:"port,omitzero" validate:"omitnil,min=1,max=65535" want:"write a number from 1 to 65535"`

	Protocol string `json:"protocol,omitzero" want:"write \"tcp\", \"udp\", \"icmp\", \"dns\" or \"http\""`
	Method   string `json:"method,omitzero" want:"write one method, such as \"GET\""`
	Path     string `json:"path,omitzero" want:"write a path such as \"/v1/items\""`
}

// KeyRequest is the body of POST /api-keys.
type KeyRequest struct {
	Name string `json:"name" validate:"required,max=256" want:"give the key a short name, such as \"ci\""`
	Team string `json:"teamName,omitzero" validate:"max=256" want:"write a short name, or leave it out for your own team"`
	// These are pointers so that an empty value is an error, not an unrestricted key.
	Scope     *string `json:"scope,omitzero" want:"write \"sandboxes\", or leave it out for a full key"`
	ExpiresAt *string `json:"expiresAt,omitzero" want:"write a time with its zone, such as \"2030-01-31T12:00:00Z\""`
}

// RenameKeyRequest is the body of PATCH /api-keys/{id}.
type RenameKeyRequest struct {
	Name string `json:"name" validate:"required,max=256" want:"give the key a short name, such as \"ci\""`
}
