// Package exampletest runs the server examples as real processes.
package exampletest

import (
	"bufio"
	"bytes"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// AdminKey is the admin key that Start gives to a server.
const AdminKey = "e2b_00112233445566778899aabbccddeeff00112233"

const asExample = "E2BNET_TEST_AS_EXAMPLE"

// Main is the body of an example's TestMain. It lets Command run the test
// binary as the example, which needs no build and keeps the race detector.
func Main(m *testing.M, main func()) {
	if os.Getenv(asExample) == "" {
		os.Exit(m.Run())
	}
	flag.CommandLine = flag.NewFlagSet(os.Args[0], flag.ExitOnError)
	main()
	os.Exit(0)
}

// Command returns the example under test, whose TestMain must call Main.
func Command(args ...string) *exec.Cmd {
	command := exec.Command(os.Args[0], args...)
	command.Env = append(os.Environ(), asExample+"=1", "GORACE=atexit_sleep_ms=0")
	return command
}

// Build builds an example, by its import path, and returns the program.
func Build(t testing.TB, importPath string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "example.exe")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, importPath).CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", importPath, err, output)
	}
	return program
}

// Server is a running example.
type Server struct {
	URL string
	// Announcement is what the server printed at startup, in a single write.
	Announcement string
	// Stop sends SIGTERM, waits, and returns all that the server printed. It
	// fails the test unless the server exits with 0. The test's cleanup calls Stop.
	Stop func() string
}

// Start runs a server on a free loopback port, with AdminKey unless the command
// has a key of its own, and waits until the server prints its address.
func Start(t testing.TB, command *exec.Cmd) Server {
	t.Helper()
	command.Args = append([]string{command.Args[0], "-listen", "127.0.0.1:0", "-admin-key", AdminKey}, command.Args[1:]...)
	pipe, err := command.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	command.Stderr = command.Stdout
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	var server Server
	var printed bytes.Buffer
	output := io.TeeReader(pipe, &printed)
	for lines := bufio.NewScanner(output); server.URL == "" && lines.Scan(); {
		if url, ok := strings.CutPrefix(lines.Text(), "export E2B_API_URL="); ok {
			server.URL = url
		}
	}
	server.Announcement = printed.String()
	var draining sync.WaitGroup
	draining.Go(func() { _, _ = io.Copy(io.Discard, output) })
	server.Stop = sync.OnceValue(func() string {
		canSignal := command.Process.Signal(syscall.SIGTERM) == nil
		if !canSignal { // as on Windows
			_ = command.Process.Kill()
		}
		draining.Wait()
		if err := command.Wait(); err != nil && canSignal {
			t.Errorf("the server ended with %v:\n%s", err, &printed)
		}
		return printed.String()
	})
	t.Cleanup(func() { server.Stop() })
	if server.URL == "" {
		t.Fatalf("the server did not start:\n%s", server.Stop())
	}
	return server
}
