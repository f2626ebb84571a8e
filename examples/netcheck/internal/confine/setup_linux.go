package confine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// setupName is the first argument of the copy that [Start] runs. The others are
// the socket's number, the command's path, and the command's own arguments.
const setupName = "netcheck (setup)"

// Init returns at once, except in the copy of the program that [Start] runs.
// There it becomes the command, or exits.
func Init() {
	if len(os.Args) < 4 || os.Args[0] != setupName {
		return
	}
	runtime.LockOSThread() // capabilities belong to a thread, and this one will call exec
	socket, _ := strconv.Atoi(os.Args[1])
	unix.CloseOnExec(socket)
	address, err := setUp(socket)
	if err != nil {
		_, _ = unix.Write(socket, []byte(err.Error()))
		os.Exit(1)
	}
	env := withProxy(os.Environ(), &url.URL{Scheme: "http", Host: address})
	err = syscall.Exec(os.Args[2], os.Args[3:], env)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no "#!" line, which shells and env also run
		err = syscall.Exec("/bin/sh", append([]string{"sh", os.Args[2]}, os.Args[4:]...), env)
	}
	errno := syscall.EINVAL
	errors.As(err, &errno)
	_, _ = unix.Write(socket, []byte(strconv.Itoa(int(errno))))
	os.Exit(1)
}

// setUp sends the listener to the parent, and returns its address.
func setUp(socket int) (address string, err error) {
	if err := raiseLoopback(); err != nil {
		return "", fmt.Errorf("the system gives users no rights in their own namespaces (bring up loopback: %w)", err)
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp4", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	file, err := listener.(*net.TCPListener).File()
	if err != nil {
		return "", err
	}
	defer file.Close()
	if err := dropCapabilities(); err != nil {
		return "", fmt.Errorf("drop capabilities: %w", err)
	}
	// If the parent has died before this call, the message below fails.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return "", os.NewSyscallError("prctl", err)
	}
	return listener.Addr().String(), unix.Sendmsg(socket, []byte("listener"), unix.UnixRights(int(file.Fd())), nil, 0)
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// dropCapabilities also empties the bounding set. Otherwise exec would give
// capabilities back to user 0, or to a program that has them on its file.
func dropCapabilities() error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) && capability > 0 {
			break // past the last one that this kernel has
		} else if err != nil {
			return err
		}
	}
	// Emptying the permitted and inheritable sets empties the ambient set too.
	var none [2]unix.CapUserData
	return errors.Join(
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
	)
}
