// Package confine starts a command in namespaces whose only link leads to a router,
// which has no link to anywhere else. Three processes take part:
//
//   - The caller stays on the machine. It is the command's parent, and opens sockets
//     for the router on request.
//   - A copy of the program starts in new user, network and mount namespaces. It
//     starts the router, changes the view of the files, and becomes the command.
//   - The router is another copy, with a network namespace of its own. It enforces.
package confine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os/exec"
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

// View says how what the command sees differs from the machine.
type View struct {
	// Env is the command's whole environment.
	Env []string
	// Files replace the content of files that exist.
	Files []File
	// Sockets are the only Unix sockets of the machine that the command can reach.
	Sockets []string
	// Hidden are directories that appear empty.
	Hidden []string
}

// File is a file as the command sees it. It belongs to the command's user.
type File struct {
	Path    string
	Content []byte
	Mode    fs.FileMode
}

// Router is what the router's process works with.
type Router struct {
	// Caller is connected to [Process.Router].
	Caller io.ReadWriteCloser
	// Machine and Command are the networks on its two sides.
	Machine, Command Network
	// Link joins the router's own namespace to the command's.
	Link func() (Link, error)
}

// Link is the router's end of its link to the command.
type Link struct {
	Interface string
	// Addrs are the command's.
	Addrs []netip.Addr
	// Remove deletes the link, so that the command's connections fail at once.
	Remove func() error
}

// Network is a network namespace, as a function for [net.Dialer.Control] that moves
// a new socket there. Nil is the namespace of this process.
type Network func(network, address string, socket syscall.RawConn) error

// DialContext takes an address, and not a name.
func (n Network) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return (&net.Dialer{Control: n}).DialContext(ctx, network, address)
}

// Listen listens for TCP.
func (n Network) Listen(address netip.AddrPort) (net.Listener, error) {
	config := net.ListenConfig{Control: n}
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", address.String())
}
