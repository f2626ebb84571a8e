// Package netns makes Linux network namespaces and links them, for the firewall
// example and for tests with real traffic. On other systems every call fails.
package netns

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	namespaceDir = "/run/netns"
	// readyVariable names the program for which [Isolate] has set namespaces up,
	// so that copies of it, such as fuzzing workers, stay in them.
	readyVariable = "E2BNET_ISOLATED_PROGRAM"
)

// Apart makes a copy of this program get namespaces of its own from [Isolate].
func Apart(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Environ(), readyVariable+"=")
	return cmd
}

// Namespace is a network namespace, by the name that "ip netns" gives it.
type Namespace string

// Host is the namespace that the process runs in.
const Host Namespace = ""

// Add makes a namespace whose only interface, loopback, is up.
func Add(name string) (Namespace, error) {
	if _, err := Host.Run("ip", "netns", "add", name); err != nil {
		return "", err
	}
	ns := Namespace(name)
	if err := ns.IP("link set lo up"); err != nil {
		_ = ns.Delete()
		return "", err
	}
	return ns, nil
}

// Exists reports whether a namespace has this name.
func (ns Namespace) Exists() bool {
	_, err := os.Stat(ns.path())
	return err == nil
}

// Delete removes the namespace's name, if it has one. The namespace itself ends
// when its last process and socket do.
func (ns Namespace) Delete() error {
	if !ns.Exists() {
		return nil
	}
	_, err := Host.Run("ip", "netns", "delete", string(ns))
	return err
}

func (ns Namespace) path() string { return filepath.Join(namespaceDir, string(ns)) }

// Run runs a program in the namespace, and returns its output and error output.
func (ns Namespace) Run(program string, args ...string) (string, error) {
	return ns.run("", program, args...)
}

// IP runs commands of ip(8), such as "link set lo up", in the namespace.
func (ns Namespace) IP(commands ...string) error {
	_, err := ns.run(strings.Join(commands, "\n")+"\n", "ip", "-batch", "-")
	return err
}

func (ns Namespace) run(input, program string, args ...string) (string, error) {
	path, err := LookPath(program)
	if err != nil {
		return "", err
	}
	var output strings.Builder
	cmd := exec.Command(path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &output, &output
	if err = ns.Do(cmd.Start); err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(output.String()))
	}
	return output.String(), err
}

// Sysctl sets a kernel parameter, named by its path under /proc/sys/net.
func (ns Namespace) Sysctl(path, value string) error {
	return ns.Do(func() error { return os.WriteFile(filepath.Join("/proc/sys/net", path), []byte(value), 0) })
}

// Forward makes the namespace a router, for both families.
func (ns Namespace) Forward() error {
	if err := ns.Sysctl("ipv4/ip_forward", "1"); err != nil {
		return err
	}
	return ns.Sysctl("ipv6/conf/all/forwarding", "1")
}

// DialContext connects from the namespace. The address must not be a name,
// which would be looked up from another thread, and so from the Host.
func (ns Namespace) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("dial %s: %w", address, err)
	}
	err = ns.Do(func() error {
		conn, err = (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen listens for TCP in the namespace.
func (ns Namespace) Listen(address string) (listener net.Listener, err error) {
	var config net.ListenConfig
	config.KeepAlive = -1
	config.SetMultipathTCP(false)
	err = ns.Do(func() error {
		listener, err = config.Listen(context.Background(), "tcp", address)
		return err
	})
	return listener, err
}

// ListenPacket is [net.ListenPacket] in the namespace.
func (ns Namespace) ListenPacket(network, address string) (conn net.PacketConn, err error) {
	err = ns.Do(func() error {
		conn, err = net.ListenPacket(network, address)
		return err
	})
	return conn, err
}

// LookPath is [exec.LookPath], but also looks in /usr/sbin and /sbin, which a
// user's PATH often leaves out.
func LookPath(program string) (string, error) {
	for _, dir := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(dir + program); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not on PATH, in /usr/sbin or in /sbin: install it", program)
}
