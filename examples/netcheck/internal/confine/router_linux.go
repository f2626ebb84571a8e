package confine

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// The descriptors that the router inherits.
const (
	callerFD = 3 + iota
	requestsFD
	commandNamespaceFD
)

func newRouter() Router {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // its memory holds secrets
	signal.Ignore(unix.SIGTTOU, unix.SIGPIPE)        // it logs from outside the terminal's foreground
	_ = raiseLoopback()                              // the setup has done the same
	var mu sync.Mutex
	return Router{
		Caller: os.NewFile(callerFD, "caller"),
		Machine: networkOf(func(family, kind int) (int, error) {
			mu.Lock()
			defer mu.Unlock()
			return requestSocket(family, kind)
		}),
		Command: networkOf(commandSocket),
		Link:    link,
	}
}

// networkOf replaces each new socket with one that open has made in another namespace.
func networkOf(open func(family, kind int) (int, error)) Network {
	return func(network, _ string, socket syscall.RawConn) error {
		family, kind := unix.AF_INET, unix.SOCK_STREAM
		if strings.HasSuffix(network, "6") {
			family = unix.AF_INET6
		}
		if strings.HasPrefix(network, "udp") {
			kind = unix.SOCK_DGRAM
		}
		other, err := open(family, kind)
		if err != nil {
			return os.NewSyscallError("socket", err)
		}
		defer unix.Close(other)
		if kind == unix.SOCK_STREAM {
			_ = unix.SetsockoptInt(other, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // as package net does for a listener
		}
		return errors.Join(socket.Control(func(fd uintptr) { err = unix.Dup3(other, int(fd), unix.O_CLOEXEC) }), err)
	}
}

func newSocket(family, kind int) (int, error) {
	return unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
}

func commandSocket(family, kind int) (fd int, err error) {
	err = inCommandNamespace(func() error {
		fd, err = newSocket(family, kind)
		return err
	})
	return fd, err
}

func inCommandNamespace(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	if err := unix.Setns(commandNamespaceFD, unix.CLONE_NEWNET); err != nil {
		return os.NewSyscallError("setns", err)
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err) // the thread would go on in the wrong place
		}
	}()
	return f()
}

// requestSocket sends two bytes, and gets an error number with the socket.
func requestSocket(family, kind int) (int, error) {
	if _, err := unix.Write(requestsFD, []byte{byte(family), byte(kind)}); err != nil {
		return 0, err
	}
	errno, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(requestsFD, errno, control, unix.MSG_CMSG_CLOEXEC)
	switch {
	case err != nil:
		return 0, err
	case errno[0] != 0:
		return 0, unix.Errno(errno[0])
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		if rights, _ := unix.ParseUnixRights(&messages[0]); len(rights) == 1 {
			return rights[0], nil
		}
	}
	return 0, unix.EMFILE // the kernel drops a descriptor that does not fit
}

// serveSockets opens sockets on the machine for the router, until the router ends.
func serveSockets(router *os.File) {
	defer router.Close()
	for request := make([]byte, 2); ; {
		if _, err := io.ReadFull(router, request); err != nil {
			return
		}
		var errno unix.Errno
		if fd, err := newSocket(int(request[0]), int(request[1])); errors.As(err, &errno) {
			_, _ = router.Write([]byte{byte(errno)})
		} else {
			if err := unix.Sendmsg(int(router.Fd()), []byte{0}, unix.UnixRights(fd), nil, unix.MSG_NOSIGNAL); errors.As(err, &errno) {
				_, _ = router.Write([]byte{byte(errno)})
			}
			_ = unix.Close(fd)
		}
	}
}
