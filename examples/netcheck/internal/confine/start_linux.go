package confine

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

const self = "/proc/self/exe"

// These are the first arguments of the program's copies.
const (
	setupName   = "netcheck (setup)"
	routerName  = "netcheck (router)"
	watcherName = "netcheck (watcher)"
	witnessName = "netcheck (witness)"
	guardName   = "netcheck (socket guard)"
)

const userNamespaceAdvice = "check the sysctls user.max_user_namespaces, user.max_net_namespaces, kernel.unprivileged_userns_clone and " +
	"kernel.apparmor_restrict_unprivileged_userns or, in a container, its seccomp profile; root also needs CAP_SETFCAP"

// Init must be the first call of main. It returns at once, except in the copies of
// the program that this package starts. In the router's, it calls route.
func Init(route func(Router)) {
	switch os.Args[0] {
	case setupName:
		becomeCommand(inherited(os.Args[1]), inherited(os.Args[2]), inherited(os.Args[3]))
	case routerName:
		route(newRouter())
	case watcherName:
		watch(os.Args[1])
	case witnessName:
		reportSignals()
	case guardName:
		guardSockets(os.Args[1], os.Args[2:])
	default:
		return
	}
	os.Exit(0)
}

// launch is what the setup needs to become the command.
type launch struct {
	View
	Path         string
	Args         []string
	Capabilities uint64 // the most that the command may have
}

// report is the setup's message once the router has started, and again if it fails later.
type report struct {
	Router  int // the process ID
	Problem string
	ExecErr unix.Errno
}

// setup is the caller's side of the copy that becomes the command.
type setup struct {
	socket  *os.File
	reports *gob.Decoder
}

// Start makes the namespaces and starts the router. The program's copies get env,
// which must hold nothing that the command may not read.
func Start(env []string) (*Process, error) {
	p := newProcess()
	sockets, err := p.startSetup(env)
	if err != nil {
		p.Close()
		return nil, err
	}
	p.setup, p.Router = &setup{sockets[0], gob.NewDecoder(sockets[0])}, sockets[1]
	go serveSockets(sockets[2])
	var r report
	if err := p.setup.reports.Decode(&r); err != nil {
		p.Close()
		return nil, fmt.Errorf("the command's setup was interrupted (%w)", err)
	} else if r.Problem != "" {
		p.Close()
		return nil, fmt.Errorf("%w: %s; %s", ErrUnavailable, r.Problem, userNamespaceAdvice)
	}
	p.router, _ = os.FindProcess(r.Router) // it never fails on Unix
	return p, nil
}

// startSetup returns the sockets to the setup, to the router, and for the router's requests.
func (p *Process) startSetup(env []string) (near [3]*os.File, err error) {
	args := []string{setupName}
	for i := range near {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return near, os.NewSyscallError("socketpair", err)
		}
		defer unix.Close(pair[1])
		// The copy inherits its end by number. A place in Files would replace descriptors
		// that the user passes on, such as those of make's job server.
		_, _ = unix.FcntlInt(uintptr(pair[1]), unix.F_SETFD, 0)
		near[i], args = os.NewFile(uintptr(pair[0]), "socket"), append(args, strconv.Itoa(pair[1]))
	}
	runtime.LockOSThread() // the command is killed when the thread that started it ends
	p.command, err = os.StartProcess(self, args, &os.ProcAttr{Env: env, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: newNamespaces()})
	if err != nil {
		return near, fmt.Errorf("%w: the system refused new user and network namespaces (%w); %s", ErrUnavailable, errors.Unwrap(err), userNamespaceAdvice)
	}
	return near, nil
}

func (s *setup) exec(path string, args []string, view View) error {
	defer s.socket.Close()
	if err := gob.NewEncoder(s.socket).Encode(launch{view, path, args, commandCapabilities()}); err != nil {
		return fmt.Errorf("the command's setup was interrupted (%w)", err)
	}
	var r report
	switch err := s.reports.Decode(&r); {
	case errors.Is(err, io.EOF): // a successful exec closes the socket
		return nil
	case err != nil:
		return err
	case r.ExecErr != 0:
		return commandError(args[0], r.ExecErr)
	}
	return fmt.Errorf("%w: %s", ErrUnavailable, r.Problem)
}
