package secrettest_test

import (
	"testing"

	"github.com/e2bnet/e2bnet/sandbox/secret"
	"github.com/e2bnet/e2bnet/sandbox/secret/secrettest"
)

func TestMemoryStore(t *testing.T) {
	secrettest.TestStore(t, func(*testing.T) secret.Store { return secret.NewMemoryStore() })
}

// Call TestStore from a test of your own, with a function that returns an empty store.
func ExampleTestStore() {
	_ = func(t *testing.T) {
		secrettest.TestStore(t, func(*testing.T) secret.Store { return secret.NewMemoryStore() })
	}
}
