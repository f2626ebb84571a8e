//go:build unix

package confine

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

var caughtSignals = []os.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE}

// needsForwarding is false for a signal that the command has received too. The
// terminal sends Ctrl-C to the whole foreground group, and many programs take a
// second one as an order to skip their cleanup.
func needsForwarding(s os.Signal) bool {
	switch s {
	case syscall.SIGPIPE: // caught only so that a closed standard error does not end the proxy
		return false
	case syscall.SIGINT, syscall.SIGQUIT:
		return !inForeground()
	}
	return true
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0)
	return err == nil && foreground == own
}
