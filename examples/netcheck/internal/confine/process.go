package confine

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
)

// Process is a command and its router.
type Process struct {
	// Router is connected to [Router.Caller].
	Router io.ReadWriteCloser

	command *os.Process // nil before it starts, and after it ends
	router  *os.Process // nil for a command that is not confined
	setup   *setup      // likewise
	signals chan os.Signal
	witness *witness
}

// newProcess catches signals before the command starts, so that none is lost.
func newProcess() *Process {
	p := &Process{signals: make(chan os.Signal, 64), witness: startWitness()}
	for _, s := range caughtSignals {
		if !signal.Ignored(s) { // under nohup, the command must ignore SIGHUP too
			signal.Notify(p.signals, s)
		}
	}
	return p
}

// StartUnconfined is like [Start], but isolates nothing. It calls route in this
// process, with no Link, and of a View it applies only Env.
func StartUnconfined(route func(Router)) *Process {
	p := newProcess()
	near, far := net.Pipe()
	p.Router = near
	go route(Router{Caller: far})
	return p
}

// Exec runs the command, with this process's user, directory and descriptors.
func (p *Process) Exec(args []string, view View) error {
	cmd := exec.Command(args[0], args[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) { // the user's PATH says so, and a shell would run it
		cmd.Err = nil
	} else if cmd.Err != nil {
		return commandError(args[0], cmd.Err)
	}
	if p.setup != nil {
		return p.setup.exec(cmd.Path, args, view)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdin, os.Stdout, os.Stderr, view.Env
	if err := cmd.Start(); err != nil {
		return commandError(args[0], err)
	}
	p.command = cmd.Process
	return nil
}

// Close ends whatever still runs, and waits for it.
func (p *Process) Close() {
	defer signal.Stop(p.signals)
	for _, process := range []*os.Process{p.command, p.router} {
		if process != nil {
			_ = process.Kill()
			_, _ = process.Wait()
		}
	}
	if p.witness.stop(); p.Router != nil {
		_ = p.Router.Close()
	}
}
