package confine

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// inherited returns the descriptor that an argument names.
func inherited(number string) *os.File {
	fd, _ := strconv.Atoi(number)
	unix.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "socket")
}

// becomeCommand returns only if it fails, after it has told the caller why.
func becomeCommand(caller, routerCaller, requests *os.File) {
	runtime.LockOSThread() // capabilities and filters belong to a thread, and this one will call exec
	reports := gob.NewEncoder(caller)
	router, err := startRouter(routerCaller, requests)
	if err != nil {
		_ = reports.Encode(report{Problem: err.Error()})
		return
	}
	// If the caller has died before this call, the messages below fail.
	_ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)
	if reports.Encode(report{Router: router}) != nil {
		return
	}
	sockets := machineSockets()
	var l launch
	if gob.NewDecoder(caller).Decode(&l) != nil {
		return
	}
	if err := l.confine(sockets); err != nil {
		_ = reports.Encode(report{Problem: err.Error()})
		return
	}
	err = syscall.Exec(l.Path, l.Args, l.Env)
	if errors.Is(err, unix.ENOEXEC) { // a script with no "#!" line, which shells and env also run
		err = syscall.Exec("/bin/sh", append([]string{"sh", l.Path}, l.Args[1:]...), l.Env)
	}
	errno := unix.EINVAL
	errors.As(err, &errno)
	_ = reports.Encode(report{ExecErr: errno})
}

// startRouter makes the router a child of the caller, so that the command has no child
// that it did not start. The router keeps the machine's view of the files, and is in a
// process group of its own, so that it outlasts Ctrl-C.
func startRouter(caller, requests *os.File) (pid int, err error) {
	defer caller.Close()
	defer requests.Close()
	if err := raiseLoopback(); err != nil {
		return 0, fmt.Errorf("the system gives users no rights in their own namespaces (bring up loopback: %w)", err)
	}
	namespace, err := os.Open("/proc/self/ns/net")
	if err != nil {
		return 0, err
	}
	defer namespace.Close()
	pid, err = syscall.ForkExec(self, []string{routerName}, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 1, 2, caller.Fd(), requests.Fd(), namespace.Fd()},
		Sys:   &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_PARENT, Setpgid: true},
	})
	if err != nil {
		return 0, fmt.Errorf("the system refused a second network namespace (%w)", err)
	}
	return pid, nil
}

func (l launch) confine(sockets []string) error {
	for _, step := range []struct {
		what string
		do   func() error
	}{
		{"hide the machine's Unix sockets", func() error { return coverSockets(sockets, l.Sockets) }},
		{"replace files for the command", l.mountFiles},
		{"restrict Unix sockets", func() error { return restrictSockets(l.Sockets) }},
		{"refuse sockets to the hypervisor", refuseVsock},
		{"drop capabilities", func() error { return limitCapabilities(l.Capabilities) }},
	} {
		if err := step.do(); err != nil {
			return fmt.Errorf("%s: %w", step.what, err)
		}
	}
	return nil
}

// mountFiles keeps the files' content in memory, so that nothing is left to remove.
func (v View) mountFiles() error {
	const scratch = "/proc/sys" // any directory that exists and holds none of the files
	if err := unix.Mount("tmpfs", scratch, "tmpfs", 0, "mode=755"); err != nil {
		return os.NewSyscallError("mount", err)
	}
	for i, file := range v.Files {
		source := fmt.Sprint(scratch, "/", i)
		if err := errors.Join(os.WriteFile(source, file.Content, 0o600), os.Chmod(source, file.Mode), bind(source, file.Path)); err != nil {
			return err
		}
	}
	if err := os.Mkdir(scratch+"/empty", 0o555); err != nil {
		return err
	}
	for _, dir := range v.Hidden {
		if err := bind(scratch+"/empty", dir); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return os.NewSyscallError("umount", unix.Unmount(scratch, unix.MNT_DETACH))
}

// bind covers a symbolic link itself, whose target may be missing, or be replaced later.
func bind(source, target string) error {
	fd, err := unix.Open(target, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = unix.Mount(source, fmt.Sprint("/proc/self/fd/", fd), "", unix.MS_BIND, "")
	}
	if err != nil {
		return &os.PathError{Op: "mount over", Path: target, Err: err}
	}
	return nil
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
