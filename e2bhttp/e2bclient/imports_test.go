package e2bclient_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheClientDoesNotLinkTheServer(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-buildvcs=false", "-deps", ".").Output()
	require.NoError(t, err)
	linked := strings.Fields(string(output))
	require.Contains(t, linked, "github.com/e2bnet/e2bnet/e2bhttp/e2bclient")
	assert.NotContains(t, linked, "github.com/e2bnet/e2bnet/e2bhttp")
	assert.NotContains(t, linked, "github.com/go-playground/validator/v10")
}
