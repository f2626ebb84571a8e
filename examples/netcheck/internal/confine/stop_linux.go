package confine

import (
	"bytes"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// stopWith stops this process with the signal that stopped the command. It returns
// when either of them is continued.
func stopWith(command int, s syscall.Signal) {
	watcher := exec.Command(self)
	watcher.Args = []string{watcherName, strconv.Itoa(command)}
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if watcher.Start() == nil {
		defer func() { _, _ = watcher.Process.Kill(), watcher.Wait() }()
	}
	// Package signal cannot give a signal its default action back.
	var standard, saved signalAction
	setAction(s, &standard, &saved)
	defer setAction(s, &saved, nil)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), s)
}

// signalAction has room for the kernel's struct sigaction. All zeros is the default action.
type signalAction [8]uint64

func setAction(s syscall.Signal, action, previous *signalAction) {
	const maskBytes = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(previous)), maskBytes, 0, 0)
}

// watch continues the stopped caller when someone continues or kills the command alone.
func watch(command string) {
	for ; ; time.Sleep(100 * time.Millisecond) {
		stat, _ := os.ReadFile("/proc/" + command + "/stat")
		if state := stat[bytes.LastIndexByte(stat, ')')+1:]; !bytes.HasPrefix(bytes.ToUpper(state), []byte(" T")) {
			_ = unix.Kill(os.Getppid(), unix.SIGCONT)
		}
	}
}
