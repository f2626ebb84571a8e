//go:build !unix

package confine

import "os"

var caughtSignals = []os.Signal{os.Interrupt}

// needsForwarding is false, because the console sends Ctrl-C to the command too.
func needsForwarding(os.Signal) bool { return false }
