package main

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/examples/netcheck/internal/view"
	"github.com/e2bnet/e2bnet/network/egress"
)

const runSynopsis = "run [FLAG]... -- COMMAND..."

const runHelp = `Runs a command under a network policy, and prints what was denied. With no
-allow, -policy or -learn, everything is denied.

It confines the network, and not files. The command can read and change yours,
and so can read any credential that is kept in one.

The exit status is the command's, or 128 plus the signal that ended it. It is 126
or 127 if the command cannot be run or found, and 2 if netcheck itself fails.
`

type runOptions struct {
	allow                     []string
	policy, learn, upstreamCA string
	resolver                  netip.AddrPort
	hostPorts, published      []uint16
	services                  []egress.Service
	sockets                   []string
	secrets                   secretSet
	proxy                     egress.HTTPProxy
	noIsolation               bool
	command                   []string
}

func (c *console) parseRun(args []string) (o runOptions, err error) {
	flags := flag.NewFlagSet(runSynopsis, flag.ContinueOnError)
	repeated := func(name, usage string, add func(string) error) {
		flags.Func(name, usage+"; may be repeated", func(value string) error { return add(strings.TrimSpace(value)) })
	}
	repeated("allow", "allow this `entry` of allowOut, and deny all that is not allowed", func(entry string) error {
		o.allow = append(o.allow, entry)
		return nil
	})
	repeated("host-port", "let the command reach this `port` of the machine's loopback, as localhost", addPort(&o.hostPorts, &o.published))
	repeated("publish", "let the machine reach this `port` of the command, on loopback", addPort(&o.published, &o.hostPorts))
	repeated("service", "allow a name and port, and connect it to an address that may be private: `NAME:PORT=ADDRESS:PORT`", o.addService)
	repeated("unix-socket", "let the command reach the machine's Unix socket at this `path`", o.addSocket)
	repeated("secret", "allow a host, and let the command use a variable's value there without reading it: `VARIABLE@HOST`", o.secrets.add)
	flags.Func("policy", "enforce this `file`: an update's body, or a plain list of what to allow", setPath(&o.policy))
	flags.Func("learn", "allow every public destination, and add what was reached to this policy `file`", setPath(&o.learn))
	flags.Func("upstream-ca", "a `file` of extra roots for servers whose TLS netcheck terminates", setPath(&o.upstreamCA))
	flags.Func("resolver", "look names up at this DNS server's `address`, and not at the system's", o.setResolver)
	flags.BoolVar(&o.noIsolation, "no-isolation", false, "only set the proxy variables; a program that ignores them is not confined")
	if err := c.parseFlags(flags, args, "\n"+runHelp+"\n"); err != nil {
		return o, err
	}
	if flags.NArg() == 0 {
		return o, fmt.Errorf("no command; write netcheck %s", runSynopsis)
	}
	o.command = flags.Args()
	if o.proxy, err = view.Proxy(); err != nil {
		return o, err
	}
	return o, o.secrets.read(o.noIsolation)
}

func setPath(to *string) func(string) error {
	return func(value string) error {
		if *to != "" || value == "" {
			return errors.New("give one file name")
		}
		*to = value
		return nil
	}
}

func addPort(to, opposite *[]uint16) func(string) error {
	return func(value string) error {
		port, err := strconv.ParseUint(value, 10, 16)
		switch {
		case err != nil || port == 0:
			return errors.New("write one port from 1 to 65535, such as 5432")
		case slices.Contains(*opposite, uint16(port)):
			return errors.New("-host-port and -publish cannot have the same port; give it to the side that has the server")
		case !slices.Contains(*to, uint16(port)):
			*to = append(*to, uint16(port))
		}
		return nil
	}
}

func (o *runOptions) addService(text string) error {
	service, err := egress.ParseService(text)
	o.services = append(o.services, service)
	return err
}

func (o *runOptions) addSocket(path string) error {
	path = strings.TrimPrefix(path, "unix://") // as DOCKER_HOST has it
	if info, err := os.Stat(path); err != nil {
		return fmt.Errorf("%w; give the path of a socket that exists", err)
	} else if info.Mode().Type() != os.ModeSocket {
		return errors.New("it is not a socket; give the path of the socket itself")
	}
	o.sockets = append(o.sockets, path)
	return nil
}

func (o *runOptions) setResolver(address string) error {
	if addr, err := netip.ParseAddr(strings.TrimSpace(address)); err == nil {
		address = netip.AddrPortFrom(addr, 53).String()
	}
	resolved, err := net.ResolveUDPAddr("udp", strings.TrimSpace(address))
	if err != nil || resolved.IP == nil || resolved.Port == 0 {
		return errors.New("write a DNS server's address and port, such as 192.0.2.53:53")
	}
	o.resolver = netip.AddrPortFrom(resolved.AddrPort().Addr().Unmap(), resolved.AddrPort().Port())
	return nil
}

// upstreamRoots returns the DER certificates of -upstream-ca.
func (o runOptions) upstreamRoots() (roots [][]byte, err error) {
	if o.upstreamCA == "" {
		return nil, nil
	}
	certificates, err := policyfile.ReadCertificates(o.upstreamCA)
	if err != nil {
		return nil, fmt.Errorf("-upstream-ca: %w", err)
	}
	for _, certificate := range certificates {
		roots = append(roots, certificate.Raw)
	}
	return roots, nil
}
