package wire

import "time"

// KeyDetail is a Key with its restrictions and its last use.
type KeyDetail struct {
	Key
	Scope     string    `json:"scope,omitzero"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	LastUsed  time.Time `json:"lastUsed,omitzero"`
}
