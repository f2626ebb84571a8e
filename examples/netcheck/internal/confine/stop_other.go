//go:build unix && !linux

package confine

import (
	"os"
	"os/signal"
	"syscall"
)

// stopWith stops this process until it is continued.
func stopWith(int, syscall.Signal) {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	<-continued
}

// sawSignal guesses that a signal came from the terminal if this process is in its foreground.
func (*witness) sawSignal() bool {
	foreground, _ := inForeground()
	return foreground
}
