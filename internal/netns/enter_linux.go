package netns

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
)

// Do calls f on a thread that is in the namespace. Sockets that f opens and
// processes that it starts stay there; goroutines that it starts are not in it.
func (ns Namespace) Do(f func() error) error {
	if ns == Host {
		return f()
	}
	target, err := os.Open(ns.path())
	if err != nil {
		return err
	}
	defer target.Close()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()

	runtime.LockOSThread()
	if err := enter(target); err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("enter namespace %s: %w", ns, err)
	}
	defer func() {
		if err := enter(home); err != nil {
			// All that this goroutine did next would happen in the wrong place.
			panic(fmt.Sprintf("leave namespace %s: %v", ns, err))
		}
		runtime.UnlockOSThread()
	}()
	return f()
}

func enter(namespace *os.File) error {
	if _, _, errno := syscall.RawSyscall(sysSetns, namespace.Fd(), syscall.CLONE_NEWNET, 0); errno != 0 {
		return errno
	}
	return nil
}
