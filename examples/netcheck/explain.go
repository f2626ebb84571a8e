package main

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/network"
)

func (c *console) explain(args []string) error {
	flags := c.newPolicyFlags("explain FILE [NAME@]ADDRESS:PORT")
	protocol := flags.String("protocol", "tcp", "tcp, udp or icmp")
	method := flags.String("method", "", "decide one HTTP request with this `method` (default GET, if -path is given)")
	path := flags.String("path", "", "decide one HTTP request for this `path` (default /, if -method is given)")
	args, err := c.parse(flags, args, 2)
	if err != nil {
		return err
	}
	to, err := parseDestination(args[1])
	if err != nil {
		return err
	}
	if to.Protocol = network.Protocol(strings.ToLower(*protocol)); !slices.Contains([]network.Protocol{"tcp", "udp", "icmp"}, to.Protocol) {
		return fmt.Errorf("-protocol is %q; write tcp, udp or icmp", *protocol)
	}
	if *method != "" || *path != "" {
		to.Method, to.Path = strings.ToUpper(cmp.Or(*method, http.MethodGet)), "/"+strings.TrimPrefix(*path, "/")
	}
	policy, _, err := c.compile(policyfile.Read, args[0], c.profile(network.E2B()))
	if err != nil {
		return err
	}
	decision := policy.Decide(to)
	if c.json {
		printJSON(c, decision)
		return verdictError(decision.Allowed)
	}
	fmt.Fprintln(c.out, describe(decision))
	if entry, ok := policy.MatchName(to.Host); ok && !decision.Allowed && decision.Reason != network.ReasonBlocked {
		but := "names apply only to TCP ports 80 and 443"
		if c.extensions {
			but = "not this port, protocol or request"
		}
		fmt.Fprintf(c.out, "note: %q in allowOut matches the name, but %s\n", entry, but)
	}
	return verdictError(decision.Allowed)
}

func parseDestination(text string) (network.Destination, error) {
	at := strings.LastIndexByte(text, '@')
	addr, err := netip.ParseAddrPort(strings.TrimSpace(text[at+1:]))
	if err != nil || addr.Port() == 0 || strings.Contains(text, "://") {
		return network.Destination{}, fmt.Errorf(
			"%q is not [NAME@]ADDRESS:PORT, and no name is resolved; write api.example.com@203.0.113.7:443 or [2001:db8::1]:22", text)
	}
	return network.Destination{Addr: addr, Host: strings.TrimSpace(text[:max(at, 0)])}, nil
}

func describe(d network.Decision) string {
	switch d.Reason {
	case network.ReasonBlocked:
		return fmt.Sprintf("denied: %s is always denied, even if allowOut lists it", d.Entry)
	case network.ReasonAllowOut:
		return fmt.Sprintf("allowed: by %q in allowOut", d.Entry)
	case network.ReasonDNS:
		return fmt.Sprintf("allowed: the DNS server %s is open on port 53, because allowOut has a name", d.Entry)
	case network.ReasonInternetOff:
		return "denied: allow_internet_access is false, and nothing in allowOut matches"
	case network.ReasonDenyOut:
		return fmt.Sprintf("denied: by %q in denyOut", d.Entry)
	case network.ReasonProxy:
		return "denied: egressProxy carries only TCP, and nothing in allowOut matches"
	case network.ReasonDefault:
		return "allowed: by default, because no entry matches"
	}
	return "denied: " + string(d.Reason)
}
