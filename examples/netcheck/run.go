package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

const runSynopsis = "run [-allow ENTRY]... [-policy FILE] [-learn FILE] [-resolver HOST:PORT] -- COMMAND..."

const runHelp = `Runs a command under a network policy, and prints what was denied. With no
-allow, -policy or -learn, everything is denied.

It confines the network and nothing else. The command keeps your files, and can
still reach Unix sockets on the file system, such as Docker's or an SSH agent's.

The exit status is the command's, or 128 plus the signal that ended it. It is 126
or 127 if the command cannot be run or found, and 2 if netcheck itself fails.
`

// runSandbox is the ID of the gateway's only sandbox.
const runSandbox = "command"

// drainTime lets what a command sent just before it ended reach the server.
const drainTime = time.Second

// exitStatus is an error that only sets the exit status.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

type runOptions struct {
	allow                   []string
	policy, learn, resolver string
	noIsolation             bool
	command                 []string
}

func (c *console) parseRun(args []string) (o runOptions, err error) {
	flags := flag.NewFlagSet(runSynopsis, flag.ContinueOnError)
	flags.Func("allow", "allow this `entry` of allowOut, and deny all that is not allowed; may be repeated", func(entry string) error {
		o.allow = append(o.allow, strings.TrimSpace(entry))
		return nil
	})
	path := func(to *string) func(string) error {
		return func(value string) error {
			if *to != "" || value == "" {
				return errors.New("give one file name")
			}
			*to = value
			return nil
		}
	}
	flags.Func("policy", "enforce this `file`: an update's body, or a plain list of what to allow", path(&o.policy))
	flags.Func("learn", "allow every public destination, and add what was reached to this policy `file`", path(&o.learn))
	flags.StringVar(&o.resolver, "resolver", "", "look names up at this DNS server's `address`, and not at the system's")
	flags.BoolVar(&o.noIsolation, "no-isolation", false, "only set the proxy variables; a program that ignores them is not confined")
	flags.Bool("extensions", true, "has no effect, since run always accepts ports, requests and presets")
	flags.SetOutput(io.Discard)
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(c.out, "Usage: netcheck %s\n\n%s\n", runSynopsis, runHelp)
		flags.SetOutput(c.out)
		flags.PrintDefaults()
		return o, err
	case err != nil:
		return o, fmt.Errorf("%w; -h lists the flags", err)
	case flags.NArg() == 0:
		return o, fmt.Errorf("no command; write netcheck %s", runSynopsis)
	}
	o.command = flags.Args()
	return o, nil
}

func (c *console) runCommand(args []string) error {
	o, err := c.parseRun(args)
	if err != nil {
		return err
	}
	resolver, err := resolverAt(o.resolver)
	if err != nil {
		return err
	}
	trust, err := newTrust()
	if err != nil {
		return err
	}
	log, denials := &connlog.Recorder{MaxRows: 1 << 16}, &denialPrinter{out: c.errOut}
	gateway, err := egress.New(egress.Options{
		ProxyOnly:  true,
		Extensions: network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets,
		Resolver:   resolver, CA: &trust.ca, UpstreamRoots: trust.pool(),
		ConnectionLog: log, OnDecision: denials.print,
		Logger: slog.New(slog.NewTextHandler(c.errOut, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err != nil {
		return err
	}
	denials.profile = gateway.Profile()
	config, policy, err := c.runPolicy(o, gateway.Profile())
	if err != nil {
		return err
	}
	if err := errors.Join(gateway.Attach(runSandbox, nil), gateway.Apply(runSandbox, 1, policy), checkLearnable(o.learn, gateway.Profile())); err != nil {
		return err
	}
	env, removeBundle, err := trust.variables(policy)
	if err != nil {
		return err
	}
	defer removeBundle()

	status, err := c.supervise(o, append(os.Environ(), env...), gateway)
	if err != nil {
		return err
	}
	if o.learn != "" {
		reached, _ := log.ReadLog(context.Background(), runSandbox) // a Recorder never fails
		if err := c.learn(o.learn, reached, gateway.Profile(), config); err != nil {
			return err
		}
	}
	return exitStatus(status)
}

// supervise runs the command, and serves the proxy until the command has ended.
func (c *console) supervise(o runOptions, env []string, gateway *egress.Gateway) (status int, err error) {
	cmd := exec.Command(o.command[0], o.command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = c.in, c.out, c.errOut, env
	start, callers := confine.Start, egress.ProxyOptions{SandboxID: runSandbox}
	if o.noIsolation {
		fmt.Fprintln(c.errOut, "netcheck: the command is not isolated, so a program that ignores the proxy variables is not confined")
		// Every user of this machine can reach the listener.
		token := network.NewSecret(rand.Text())
		callers = egress.ProxyOptions{Token: func(context.Context, string) (network.Secret, error) { return token, nil }}
		start = func(cmd *exec.Cmd) (*confine.Process, error) {
			return confine.StartUnconfined(cmd, url.UserPassword(runSandbox, token.Reveal()))
		}
	}
	process, err := start(cmd)
	var notRun *confine.CommandError
	switch {
	case errors.As(err, &notRun):
		fmt.Fprintln(c.errOut, "netcheck:", err)
		return 0, exitStatus(notRun.Status)
	case errors.Is(err, confine.ErrUnavailable):
		return 0, fmt.Errorf("%w\nThe command was not run. To run it with proxy settings alone, which a program can ignore, add -no-isolation", err)
	case err != nil:
		return 0, err
	}

	served := make(chan error, 1)
	go func() { served <- gateway.ServeProxy(process.Listener, callers) }()
	status = process.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	_ = gateway.Shutdown(ctx) // an error only says that connections were reset
	if err := <-served; err != nil && !errors.Is(err, net.ErrClosed) {
		return 0, err
	}
	return status, nil
}
