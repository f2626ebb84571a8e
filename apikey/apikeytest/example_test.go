package apikeytest_test

import (
	"testing"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/apikey/apikeytest"
)

func TestTheMemoryStorePasses(t *testing.T) {
	apikeytest.TestStore(t, func(*testing.T) apikey.Store { return apikey.NewMemoryStore() })
}

// Call it from a test of your own, with a function that gives an empty Store.
func ExampleTestStore() {
	_ = func(t *testing.T) {
		apikeytest.TestStore(t, func(*testing.T) apikey.Store { return apikey.NewMemoryStore() })
	}
}
