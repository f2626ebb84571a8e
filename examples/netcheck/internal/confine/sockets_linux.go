package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Unix socket with a path belongs to no network namespace. Mounts cover those that
// exist when the command starts. Landlock refuses all the others or, before Linux 7.1,
// a guard covers them as they appear.
const (
	landlockResolveUnix    = 1 << 16
	landlockResolveUnixABI = 9
)

func hasLandlock() bool {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && abi >= landlockResolveUnixABI
}

// boundSockets returns the paths at which the caller's network namespace has sockets.
func boundSockets() (paths []string) {
	table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/unix", os.Getppid()))
	for line := range strings.Lines(string(table)) {
		if _, path, ok := strings.Cut(strings.TrimSuffix(line, "\n"), " /"); ok {
			paths = append(paths, "/"+path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// machineSockets returns paths that may be sockets of the machine.
func machineSockets() []string {
	paths := boundSockets()
	if hasLandlock() {
		return paths
	}
	// The table lacks a socket that was renamed, as ssh's are, or that is in another network namespace.
	dirs := map[string]int{"/run": 4, os.Getenv("XDG_RUNTIME_DIR"): 3}
	for _, path := range paths {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			dirs[filepath.Dir(path)] = max(dirs[filepath.Dir(path)], 1)
		}
	}
	for dir, depth := range dirs {
		paths = append(paths, socketsIn(dir, depth)...)
	}
	return slices.Concat(paths, bindMounts(), []string{os.Getenv("SSH_AUTH_SOCK"), strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://")})
}

func socketsIn(dir string, depth int) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); entry.Type() == fs.ModeSocket {
			paths = append(paths, path)
		} else if entry.IsDir() && depth > 1 {
			paths = append(paths, socketsIn(path, depth-1)...)
		}
	}
	return paths
}

// bindMounts returns the places where a part of a file system is mounted, as a container gets a socket.
func bindMounts() (paths []string) {
	table, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 4 && fields[3] != "/" {
			if path, err := strconv.Unquote(`"` + fields[4] + `"`); err == nil { // a space is "\040"
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func coverSockets(paths, kept []string) error {
	for _, path := range paths {
		path, _ := filepath.EvalSymlinks(path)
		info, err := os.Stat(path)
		if err != nil || info.Mode().Type() != fs.ModeSocket || slices.ContainsFunc(kept, func(other string) bool {
			otherInfo, err := os.Stat(other)
			return err == nil && os.SameFile(info, otherInfo)
		}) {
			continue
		}
		if err := bind(os.DevNull, path); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}

// restrictSockets leaves this thread the sockets that it and its children make, and kept.
func restrictSockets(kept []string) error {
	if !hasLandlock() {
		_, err := syscall.ForkExec(self, append([]string{guardName, strconv.Itoa(os.Getppid())}, kept...), &syscall.ProcAttr{
			Env: os.Environ(), Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_PARENT, Setpgid: true},
		})
		return err
	}
	attr := unix.LandlockRulesetAttr{Access_fs: landlockResolveUnix | unix.LANDLOCK_ACCESS_FS_REFER}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(ruleset))
	// Unless a ruleset allows it, no file can move to another directory.
	err := allow(ruleset, "/", unix.LANDLOCK_ACCESS_FS_REFER)
	for _, path := range kept {
		err = errors.Join(err, allow(ruleset, path, landlockResolveUnix))
	}
	if err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// guardSockets runs with the command's mounts, until the caller ends.
func guardSockets(caller string, kept []string) {
	_ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)
	for ; strconv.Itoa(os.Getppid()) == caller; time.Sleep(200 * time.Millisecond) {
		_ = coverSockets(boundSockets(), kept) // the next round tries again
	}
}

func allow(ruleset uintptr, path string, access uint64) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return &os.PathError{Op: "allow", Path: path, Err: errno}
	}
	return nil
}

// refuseVsock closes a virtual machine's way to its host, which ignores network namespaces too.
func refuseVsock() error {
	abi, known := map[string]struct{ arch, socket uint32 }{
		"amd64": {unix.AUDIT_ARCH_X86_64, 41},
		"arm64": {unix.AUDIT_ARCH_AARCH64, 198},
	}[runtime.GOARCH]
	if !known {
		return nil
	}
	const load, jumpIfEqual, result = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	const numberOffset, archOffset, familyOffset = 0, 4, 16 // in struct seccomp_data
	filter := []unix.SockFilter{
		{Code: load, K: archOffset}, {Code: jumpIfEqual, K: abi.arch, Jf: 5},
		{Code: load, K: numberOffset}, {Code: jumpIfEqual, K: abi.socket, Jf: 3},
		{Code: load, K: familyOffset}, {Code: jumpIfEqual, K: unix.AF_VSOCK, Jf: 1},
		{Code: result, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EAFNOSUPPORT)},
		{Code: result, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Without the flag, older kernels slow the command down to guard against speculation.
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
