//go:build unix

package confine

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var caughtSignals = []os.Signal{
	unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM,
	unix.SIGTSTP, unix.SIGWINCH, unix.SIGPIPE, unix.SIGCHLD,
}

// keyboardSignals are those that a terminal sends to its whole foreground group.
var keyboardSignals = []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGTSTP}

// interrupted is set when SIGINT ended the command while it had the terminal.
var interrupted bool

// Wait passes signals on to the command, and stops and continues with it, until it
// ends. It returns the command's exit status, or 128 plus the signal that ended it.
func (p *Process) Wait() int {
	pid := p.command.Pid
	p.command = nil
	for wasStopped := false; ; {
		var status syscall.WaitStatus
		changed, err := syscall.Wait4(pid, &status, unix.WNOHANG|unix.WUNTRACED|unix.WCONTINUED, nil)
		switch {
		case err != nil:
			return 128 + int(unix.SIGKILL) // the process is gone, and its status with it
		case changed == 0 && wasStopped: // only this process was continued
			_, wasStopped = unix.Kill(pid, unix.SIGCONT), false
		case changed == 0:
			if s := (<-p.signals).(syscall.Signal); p.needsForwarding(s) {
				_ = unix.Kill(pid, s)
			}
		case status.Exited():
			return status.ExitStatus()
		case status.Signaled():
			foreground, _ := inForeground()
			interrupted = foreground && status.Signal() == unix.SIGINT
			return 128 + int(status.Signal())
		default:
			if wasStopped = status.Stopped(); wasStopped {
				stopWith(pid, status.StopSignal()) // a shell sees only this process
			}
		}
	}
}

// Exit ends the program with the status that Wait returned. After Ctrl-C it dies of
// SIGINT as the command did, because a shell otherwise goes on with its script or loop.
func Exit(status int) {
	if session, _ := unix.Getsid(0); interrupted && session != os.Getpid() {
		signal.Reset(unix.SIGINT)
		_ = unix.Kill(os.Getpid(), unix.SIGINT)
		time.Sleep(time.Second) // another thread may take the signal
	}
	os.Exit(status)
}

// needsForwarding is false for a signal that the command has received too.
func (p *Process) needsForwarding(s os.Signal) bool {
	if slices.Contains(keyboardSignals, s) {
		return !p.witness.sawSignal()
	}
	// SIGPIPE is caught only so that a closed standard error does not end the run.
	return s != unix.SIGCHLD && s != unix.SIGPIPE
}

func inForeground() (yes, hasTerminal bool) {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false, false
	}
	defer terminal.Close()
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0)
	return err == nil && foreground == own, true
}
