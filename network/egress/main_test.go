package egress_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/e2bnet/e2bnet/internal/testkit/netnstest"
)

// roleVariable makes a copy of the test program play one of the roles instead.
const roleVariable = "E2BNET_EGRESS_ROLE"

var roles = map[string]func(args []string) error{}

func TestMain(m *testing.M) {
	if role := roles[os.Getenv(roleVariable)]; role != nil {
		fmt.Fprintln(os.Stderr, role(os.Args[1:]))
		os.Exit(1)
	}
	netnstest.Main(m)
}
