package netns

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
)

const (
	// outerVariable names the network namespace that Isolate left behind.
	outerVariable = "E2BNET_OUTER_NETNS"
	starting      = "-"
)

// Isolate runs the program again, as root of new user, network and mount
// namespaces with no route out, and exits with the status of that copy. In the copy,
// Isolate returns nil. It needs no privilege, and returns an error if the system forbids it.
func Isolate() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	if Isolated() {
		switch os.Getenv(readyVariable) {
		case program:
			return nil
		case starting:
			return errors.Join(prepareNamespaces(), os.Setenv(readyVariable, program))
		}
	}
	outer, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return err
	}
	if err := tryNamespaces(); err != nil {
		return err
	}
	cmd := exec.Command(program, os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), outerVariable+"="+outer, readyVariable+"="+starting)
	cmd.SysProcAttr = newNamespaces()
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	runtime.LockOSThread() // Pdeathsig follows the thread, not the process
	if err := cmd.Start(); err != nil {
		runtime.UnlockOSThread()
		return err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s)
		}
	}()
	_ = cmd.Wait()
	os.Exit(cmd.ProcessState.ExitCode())
	return nil
}

func newNamespaces() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
}

// tryNamespaces runs before the program restarts in new namespaces, because the
// program cannot return from a namespace whose loopback it cannot bring up.
func tryNamespaces() error {
	ip, err := LookPath("ip")
	if err != nil {
		return err
	}
	trial := exec.Command(ip, "link", "set", "lo", "up")
	trial.SysProcAttr = newNamespaces()
	if err := trial.Run(); err != nil {
		return fmt.Errorf("this system does not let users make and use namespaces (try as root): %w", err)
	}
	return nil
}

// Isolated reports whether the process is in namespaces that [Isolate] made.
func Isolated() bool {
	outer := os.Getenv(outerVariable)
	own, err := os.Readlink("/proc/self/ns/net")
	if err != nil || outer == "" || own == outer {
		return false
	}
	// The machine's own user namespace maps every user; ours maps one.
	users, _ := os.ReadFile("/proc/self/uid_map")
	fields := strings.Fields(string(users))
	return len(fields) == 3 && fields[2] == "1"
}

// prepareNamespaces gives "ip netns" a private directory, and brings loopback up.
func prepareNamespaces() error {
	if err := Host.IP("link set lo up"); err != nil {
		return err
	}
	dir := namespaceDir
	if _, err := os.Stat(dir); err != nil {
		dir = "/run"
	}
	err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, "")
	if err == nil {
		err = syscall.Mount("tmpfs", dir, "tmpfs", 0, "")
	}
	if err != nil {
		return fmt.Errorf("this system gives users no rights in their own namespaces (try as root): mount: %w", err)
	}
	return nil
}
