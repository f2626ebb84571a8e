// Package testenv decides what a test does when the machine lacks something
// real that it needs: skip on a user's machine, fail in CI.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Missing skips the test and says why. With E2BNET_NO_SKIP set it fails instead.
func Missing(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("E2BNET_NO_SKIP") != "" {
		t.Fatalf("E2BNET_NO_SKIP is set, but %s", why)
	}
	t.Skip(why)
}

// Program returns the path of a program on PATH, or calls Missing.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" is not on PATH")
	}
	return path
}

// Variable returns an environment variable, or calls Missing. What describes
// the value that it should have.
func Variable(t testing.TB, name, what string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		Missing(t, name+" is not set to "+what)
	}
	return value
}

// Reference returns the path of another project's file, which this repository
// does not hold, in the folder E2BNET_REFERENCE_DIR. With E2BNET_SKIP_REFERENCE
// set, the test skips even in CI.
func Reference(t testing.TB, name string) string {
	t.Helper()
	if os.Getenv("E2BNET_SKIP_REFERENCE") != "" {
		t.Skip("E2BNET_SKIP_REFERENCE is set")
	}
	return filepath.Join(Variable(t, "E2BNET_REFERENCE_DIR", "a folder that holds "+name), name)
}
