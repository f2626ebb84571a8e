// Package secretkit gives tests a secret.Service.
package secretkit

import (
	"fmt"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// New returns a Service. The store defaults to a new memory store, and the seal
// keys to one that is the same in every call.
func New(o secret.Options) *secret.Service {
	if o.Store == nil {
		o.Store = secret.NewMemoryStore()
	}
	if o.SealKeys == nil {
		o.SealKeys = Keys("test")
	}
	service, err := secret.NewService(o)
	if err != nil {
		panic(err)
	}
	return service
}

// Keys pads each name to the length of a seal key.
func Keys(names ...string) (keys []network.Secret) {
	for _, name := range names {
		keys = append(keys, network.NewSecret(fmt.Sprintf("%-32s", name)))
	}
	return keys
}

// Placeholder returns ${e2b.secrets.NAME}.
func Placeholder(name string) network.Placeholder {
	return network.Placeholder{Kind: network.PlaceholderSecret, Name: name}
}
