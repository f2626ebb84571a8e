package egress_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/e2bnet/e2bnet/internal/netns"
)

// redirect adds rules to the Host's prerouting hook.
func redirect(t testing.TB, rules ...string) {
	t.Helper()
	_, err := netns.Host.Run("nft", "table inet redirects { chain in { type nat hook prerouting priority dstnat; "+strings.Join(rules, "; ")+"; }; }")
	require.NoError(t, err)
}

func descriptors(t testing.TB, pid int) int {
	t.Helper()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	require.NoError(t, err)
	return len(open)
}
