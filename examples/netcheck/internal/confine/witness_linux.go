package confine

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

// A witness tells whether a signal went to the whole process group, and so to the command
// too. Many programs take a second Ctrl-C as an order to skip their cleanup, and package
// signal does not name a sender. The witness is a copy of the program in the same group.
type witness struct {
	process *os.Process
	reports *os.File // a byte for each signal
}

// startWitness returns nil where there is no terminal.
func startWitness() *witness {
	if _, hasTerminal := inForeground(); !hasTerminal {
		return nil
	}
	reports, out, err := os.Pipe()
	if err != nil {
		return nil
	}
	defer out.Close()
	process, _ := os.StartProcess(self, []string{witnessName}, &os.ProcAttr{Files: []*os.File{nil, out}})
	return &witness{process, reports}
}

// sawSignal also reports true if the witness has died, as it does of a signal during its start.
func (w *witness) sawSignal() bool {
	if w == nil {
		return false
	}
	_ = w.reports.SetReadDeadline(time.Now().Add(time.Second / 2))
	_, err := w.reports.Read(make([]byte, 1))
	return !os.IsTimeout(err)
}

func (w *witness) stop() {
	if w != nil && w.process != nil {
		_ = w.process.Kill()
		_, _ = w.process.Wait()
	}
}

// reportSignals is the witness's work. It ends when nobody reads its reports.
func reportSignals() {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, keyboardSignals...)
	signal.Ignore(unix.SIGTERM, unix.SIGHUP, unix.SIGTTIN, unix.SIGTTOU)
	go func() {
		for range signals {
			_, _ = os.Stdout.Write([]byte{0})
		}
	}()
	for closed := []unix.PollFd{{Fd: 1}}; closed[0].Revents == 0; {
		_, _ = unix.Poll(closed, -1)
	}
}
