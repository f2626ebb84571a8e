package wire

import (
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// SecretRequest is the body of POST /secrets. Package secret checks the values.
type SecretRequest struct {
	Name     string            `json:"name" want:"write a string, such as \"github-token\""`
	Value    network.Secret    `json:"value" want:"write a string"`
	Metadata map[string]string `json:"metadata,omitzero" want:"write an object whose values are strings"`
}

// SecretUpdate is the body of POST /secrets/{idOrName}.
type SecretUpdate struct {
	Value    network.Secret    `json:"value" want:"write a string"`
	Metadata map[string]string `json:"metadata,omitzero" want:"write an object whose values are strings"`
}

// Secret is a secret in a response. It converts to and from secret.Info.
type Secret struct {
	ID        string            `json:"secretID"`
	Name      string            `json:"name"`
	Version   int64             `json:"currentVersion"`
	Metadata  map[string]string `json:"metadata"`
	CreatedAt time.Time         `json:"createdAt"`
	UpdatedAt time.Time         `json:"updatedAt"`
}
