package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"
	"github.com/e2bnet/e2bnet/examples/netcheck/internal/enforce"
	"github.com/e2bnet/e2bnet/examples/netcheck/internal/view"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// runner has what one run needs, once its flags and files are known to be valid.
type runner struct {
	*console
	runOptions
	settings enforce.Settings
	view     confine.View
	// trustDir is set if the gateway terminates TLS, so that the command must trust its CA.
	trustDir  string
	userRoots [][]byte
}

func (c *console) runCommand(args []string) error {
	o, err := c.parseRun(args)
	if err != nil {
		return err
	}
	profile, err := enforce.Profile()
	if err != nil {
		return err
	}
	config, policy, err := c.runPolicy(o, profile)
	if err := errors.Join(err, checkLearnable(o.learn, profile)); err != nil {
		return err
	}
	r := &runner{console: c, runOptions: o}
	if err := r.prepare(config, policy.Needs()&(network.FeatureRules|network.FeatureRequests) != 0); err != nil {
		return err
	}
	defer os.RemoveAll(r.trustDir)

	status, log, err := r.supervise()
	var notRun *confine.CommandError
	switch {
	case errors.As(err, &notRun):
		fmt.Fprintln(c.errOut, "netcheck:", err)
		return exitStatus(notRun.Status)
	case errors.Is(err, confine.ErrUnavailable):
		return fmt.Errorf("%w\nThe command was not run. To run it with proxy settings alone, which a program can ignore, add -no-isolation", err)
	case err == nil && o.learn != "":
		err = c.learn(o.learn, log, profile, config)
	}
	if err != nil {
		return err
	}
	return exitStatus(status)
}

func (r *runner) prepare(config network.Config, terminatesTLS bool) (err error) {
	s := &r.settings
	*s = enforce.Settings{
		Network: config, Services: r.services, Secrets: r.secrets.list, HostPorts: r.hostPorts, Published: r.published,
		Own: ownAddresses(), Proxy: r.proxy,
	}
	var serviceNames []string
	for _, service := range r.services {
		serviceNames = append(serviceNames, network.NormalizeHost(service.Name))
	}
	r.view = confine.View{Env: r.secrets.conceal(os.Environ()), Sockets: r.sockets}
	if s.DNS, r.view.Files = view.Resolver(serviceNames); r.resolver.IsValid() {
		s.DNS.Servers, s.DNS.Chosen = []netip.AddrPort{r.resolver}, true
	}
	if s.Roots, err = r.upstreamRoots(); err != nil || !terminatesTLS {
		return err
	}
	var problems []error
	r.userRoots, problems = view.UserRoots()
	for _, problem := range problems {
		fmt.Fprintln(r.errOut, "netcheck: warning:", problem)
	}
	s.Roots = slices.Concat(s.Roots, r.userRoots)
	if r.trustDir, err = os.MkdirTemp("", "netcheck-"); err != nil {
		return fmt.Errorf("write the CA's certificate: %w; set TMPDIR to a directory that you can write", err)
	}
	return nil
}

// ownAddresses returns the machine's public addresses. Its others are denied in any case.
func ownAddresses() (own []netip.Prefix) {
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil && prefix.Addr().IsGlobalUnicast() && !prefix.Addr().IsPrivate() {
			own = append(own, netip.PrefixFrom(prefix.Addr(), prefix.Addr().BitLen()))
		}
	}
	return own
}

// supervise runs the command, and enforces the policy until the command has ended.
func (r *runner) supervise() (status int, log connlog.Log, err error) {
	var process *confine.Process
	if r.noIsolation {
		fmt.Fprintln(r.errOut, "netcheck: the command is not isolated, so a program that ignores the proxy variables is not confined")
		process = confine.StartUnconfined(r.route)
	} else if process, err = confine.Start(r.view.Env); err != nil {
		return 0, log, err
	}
	defer process.Close()

	enforcer := enforce.Start(process.Router, r.settings)
	r.view.Files, r.view.Hidden = append(r.view.Files, view.UserFiles()...), r.secrets.exposingProcesses()
	ready, err := enforcer.Ready()
	if err == nil {
		err = r.completeView(ready)
	}
	if err == nil {
		err = process.Exec(r.secrets.conceal(r.command), r.view)
	}
	if err != nil {
		return 0, log, err
	}
	status = process.Wait()
	log, err = enforcer.Stop()
	return status, log, err
}

// route is the work of the router's process.
func (c *console) route(router confine.Router) { enforce.Serve(router, c.errOut) }

func (r *runner) completeView(ready enforce.Ready) error {
	if ready.NotCaptured != "" {
		fmt.Fprintf(r.errOut, "netcheck: this kernel cannot capture traffic (%s). The command is still confined, but only programs that read the proxy variables can connect.\n", ready.NotCaptured)
	}
	if url := ready.ProxyURL.Reveal(); url != "" {
		r.view.Env = view.WithProxy(r.view.Env, url)
	} else {
		r.view.Env = view.WithoutProxy(r.view.Env)
	}
	if r.trustDir == "" {
		return nil
	}
	env, files, err := view.Trust(ready.CA, r.userRoots, r.trustDir)
	r.view.Env, r.view.Files = view.Override(r.view.Env, env), append(r.view.Files, files...)
	return err
}
