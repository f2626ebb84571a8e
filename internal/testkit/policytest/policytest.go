// Package policytest makes policies for the tests of enforcers.
package policytest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
)

// Compile returns the policy that an update with this body puts in force.
func Compile(t testing.TB, profile network.Profile, body string) *network.Policy {
	t.Helper()
	update, err := profile.ParseUpdate([]byte(body))
	require.NoError(t, err)
	config, err := network.Config{}.Replace(update)
	require.NoError(t, err)
	policy, err := profile.Compile(config)
	require.NoError(t, err)
	return policy
}
