// Package sandboxtest checks implementations of sandbox.Store and
// sandbox.Runtime, and has a fake [Runtime] for hosts' own tests.
package sandboxtest
