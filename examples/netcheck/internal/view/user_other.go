//go:build !unix

package view

import "github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"

// UserFiles returns nothing on this system.
func UserFiles() []confine.File { return nil }
