package sandbox

import (
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// Package network has no syntax for patches or expiry, so no update or config has either.

func isPatch(network.Update) bool                         { return false }
func nextExpiry(network.Config) time.Time                 { return time.Time{} }
func expire(c network.Config, _ time.Time) network.Config { return c }
