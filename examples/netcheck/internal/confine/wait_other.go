//go:build !unix

package confine

import "os"

// The console sends Ctrl-C to the command too, so it needs no forwarding.
var caughtSignals = []os.Signal{os.Interrupt}

// Wait returns the command's exit status.
func (p *Process) Wait() int {
	state, _ := p.command.Wait() // a nil state has the code -1
	p.command = nil
	return state.ExitCode()
}

// Exit ends the program with the status that Wait returned.
func Exit(status int) { os.Exit(status) }
