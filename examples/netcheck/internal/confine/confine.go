// Package confine starts a command whose only route to the network is a listener
// that the caller serves as an HTTP proxy.
package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

// ErrUnavailable means that this system cannot isolate a command.
var ErrUnavailable = errors.New("cannot isolate the command's network")

// CommandError means that the command itself could not be started.
type CommandError struct {
	// Status is what a shell would exit with: 127 if there is no such command, or else 126.
	Status int
	name   string
	cause  error
}

func (e *CommandError) Error() string { return fmt.Sprintf("cannot run %q: %v", e.name, e.cause) }

func commandError(name string, err error) *CommandError {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err) // the outer errors only repeat the name
	}
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &CommandError{127, name, err}
	}
	return &CommandError{126, name, err}
}

// Process is a running command.
type Process struct {
	// Listener has the connections that the command makes to its proxy.
	Listener net.Listener

	cmd     *exec.Cmd
	signals chan os.Signal
}

// newProcess catches signals before the command starts, so that none is lost.
func newProcess(cmd *exec.Cmd) *Process {
	p := &Process{cmd: cmd, signals: make(chan os.Signal, 16)}
	for _, s := range caughtSignals {
		if !signal.Ignored(s) { // under nohup, the command must ignore SIGHUP too
			signal.Notify(p.signals, s)
		}
	}
	return p
}

// StartUnconfined starts cmd with the proxy variables, and no isolation. The
// listener is on the machine's loopback, and the variables carry credentials.
func StartUnconfined(cmd *exec.Cmd, credentials *url.Userinfo) (*Process, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := newProcess(cmd)
	p.Listener = listener
	cmd.Env = withProxy(cmd.Environ(), &url.URL{Scheme: "http", User: credentials, Host: listener.Addr().String()})
	if err := cmd.Start(); err != nil {
		signal.Stop(p.signals)
		_ = listener.Close()
		return nil, commandError(cmd.Args[0], err)
	}
	return p, nil
}

// Wait passes signals on to the command until it ends. It returns the command's
// exit status, or 128 plus the number of the signal that ended it.
func (p *Process) Wait() int {
	defer signal.Stop(p.signals)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = p.cmd.Wait() // ProcessState has the outcome
	}()
	for {
		select {
		case s := <-p.signals:
			if needsForwarding(s) {
				_ = p.cmd.Process.Signal(s)
			}
		case <-ended:
			if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return 128 + int(status.Signal())
			}
			return p.cmd.ProcessState.ExitCode()
		}
	}
}

// withProxy replaces the proxy variables of env, in every spelling.
func withProxy(env []string, proxy *url.URL) []string {
	const loopback = "localhost,127.0.0.1,::1" // the command's own servers
	settings := [][2]string{
		{"http_proxy", proxy.String()}, {"https_proxy", proxy.String()}, {"all_proxy", proxy.String()}, {"no_proxy", loopback},
		// npm prefers its own settings, in variables or in .npmrc, to those above.
		{"npm_config_proxy", proxy.String()}, {"npm_config_https_proxy", proxy.String()}, {"npm_config_noproxy", loopback},
		{"node_use_env_proxy", "1"},
	}
	for _, setting := range settings {
		env = slices.DeleteFunc(env, func(variable string) bool {
			name, _, _ := strings.Cut(variable, "=")
			return strings.EqualFold(name, setting[0])
		})
		env = append(env, setting[0]+"="+setting[1], strings.ToUpper(setting[0])+"="+setting[1])
	}
	return env
}
