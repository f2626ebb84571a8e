package confine

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const userNamespaceAdvice = "check the sysctls user.max_user_namespaces, user.max_net_namespaces, kernel.unprivileged_userns_clone and " +
	"kernel.apparmor_restrict_unprivileged_userns or, in a container, its seccomp profile; root also needs CAP_SETFCAP"

// Start runs cmd in a network namespace that has only loopback, as the same user
// and with no capabilities. The program's main function must call [Init].
//
// A copy of this program starts in the new namespaces. It opens the listener there,
// sends it back over a socket pair, and replaces itself with the command.
func Start(cmd *exec.Cmd) (*Process, error) {
	name := cmd.Args[0]
	if cmd.Err != nil {
		return nil, commandError(name, cmd.Err)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[0])
	// The copy inherits its end by number. ExtraFiles would replace descriptors that
	// the user passes on, such as those of make's job server.
	_, _ = unix.FcntlInt(uintptr(pair[1]), unix.F_SETFD, 0)
	cmd.Path, cmd.Args = "/proc/self/exe", append([]string{setupName, strconv.Itoa(pair[1]), cmd.Path}, cmd.Args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SETPCAP},
	}
	p := newProcess(cmd)
	runtime.LockOSThread() // the command is killed when the thread that started it ends
	err = cmd.Start()
	_ = unix.Close(pair[1])
	if err != nil {
		signal.Stop(p.signals)
		return nil, fmt.Errorf("%w: the system refused new user and network namespaces (%w); %s", ErrUnavailable, errors.Unwrap(err), userNamespaceAdvice)
	}
	if p.Listener, err = receiveListener(pair[0], name); err != nil {
		_ = cmd.Process.Kill()
		p.Wait()
		return nil, err
	}
	return p, nil
}

// receiveListener returns once the command has replaced the copy of this program.
func receiveListener(socket int, command string) (net.Listener, error) {
	message, descriptor, err := receive(socket)
	switch {
	case err != nil:
		return nil, err
	case descriptor == nil && message == "":
		return nil, errors.New("the command's setup was interrupted")
	case descriptor == nil:
		return nil, fmt.Errorf("%w: %s; %s", ErrUnavailable, message, userNamespaceAdvice)
	}
	defer descriptor.Close()
	// A successful exec closes the socket. A failed one sends its error number.
	if message, _, err = receive(socket); err != nil {
		return nil, err
	} else if errno, err := strconv.Atoi(message); err == nil {
		return nil, commandError(command, syscall.Errno(errno))
	}
	return net.FileListener(descriptor)
}

func receive(socket int) (message string, descriptor *os.File, err error) {
	text, control := make([]byte, 1024), make([]byte, unix.CmsgSpace(4))
	n, controlSize := 0, 0
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		n, controlSize, _, _, err = unix.Recvmsg(socket, text, control, unix.MSG_CMSG_CLOEXEC)
	}
	if err != nil {
		return "", nil, os.NewSyscallError("recvmsg", err)
	}
	if controls, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(controls) == 1 {
		if rights, _ := unix.ParseUnixRights(&controls[0]); len(rights) == 1 {
			descriptor = os.NewFile(uintptr(rights[0]), "proxy listener")
		}
	}
	return string(text[:n]), descriptor, nil
}
