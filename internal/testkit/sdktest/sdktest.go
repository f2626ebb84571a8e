// Package sdktest runs scripts with the official JavaScript SDK. Install it with
//
//	npm ci --prefix internal/testkit/sdktest/testdata
package sdktest

import (
	"context"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/internal/testkit/testenv"
)

// Versions returns the versions of the npm package e2b that are tested.
func Versions() []string { return []string{"2.25.0", "2.62.1"} }

// Package returns the folder of one version of the SDK.
func Package(t testing.TB, version string) string {
	t.Helper()
	folder := filepath.Join(docs.Root(), "internal", "testkit", "sdktest", "testdata", "node_modules", "e2b-"+version)
	if _, err := os.Stat(folder); err != nil {
		testenv.Missing(t, "the E2B SDK is not installed: run npm ci --prefix internal/testkit/sdktest/testdata")
	}
	return folder
}

// Run returns what a script prints, and fails the test if the script fails. The
// script gets the SDK from require(process.env.E2B_SDK), and its version from
// E2B_SDK_VERSION. The SDK is pointed at apiURL, which must be on loopback, and
// at the domain localhost. Env adds variables, each as "NAME=value".
func Run(t testing.TB, version, script, apiURL, apiKey string, env ...string) string {
	t.Helper()
	node, sdk := testenv.Program(t, "node"), Package(t, version)
	if !isLoopback(apiURL) {
		t.Fatalf("%q is not on loopback", apiURL)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, node, script)
	// Nothing is inherited: the machine's proxy or E2B settings could lead outside.
	command.Env = append([]string{
		"E2B_SDK=" + sdk, "E2B_SDK_VERSION=" + version, "E2B_API_URL=" + apiURL, "E2B_API_KEY=" + apiKey, "E2B_DOMAIN=localhost",
	}, env...)
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s with e2b %s: %v\n%s", script, version, err, output)
	}
	return string(output)
}

func isLoopback(apiURL string) bool {
	u, err := url.Parse(apiURL)
	if err != nil {
		return false
	}
	addr, _ := netip.ParseAddr(u.Hostname())
	return addr.IsLoopback()
}
