package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/ingress"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
	"github.com/e2bnet/e2bnet/network/nftables"
)

func (c *console) render(args []string) error {
	flags := c.newPolicyFlags("render nftables|networkpolicy|trafficpolicy FILE")
	name := flags.String("name", "sandbox", "for Kubernetes, the `name` of the sandbox and of the object")
	namespace := flags.String("namespace", "", "for Kubernetes, the object's `namespace`")
	onlyListed := flags.Bool("only-listed", false, "for trafficpolicy, leave destinations that FILE does not list to the operator's fallback policies")
	args, err := c.parse(flags, args, 2)
	if err != nil {
		return err
	}
	if *onlyListed && !strings.EqualFold(args[0], "trafficpolicy") {
		return fmt.Errorf("-only-listed does not work with %q; remove the flag, or render trafficpolicy", args[0])
	}
	options := kubepolicy.Options{Name: *name, Namespace: *namespace, PodLabels: map[string]string{"agents.kruise.io/sandbox-name": *name}}
	switch strings.ToLower(args[0]) {
	case "nftables":
		return c.renderNftables(args[1])
	case "networkpolicy":
		return c.renderObject(kubepolicy.NetworkPolicy, args[1], options, *onlyListed)
	case "trafficpolicy":
		return c.renderObject(kubepolicy.TrafficPolicy, args[1], options, *onlyListed)
	}
	return fmt.Errorf("cannot render %q; write nftables, networkpolicy or trafficpolicy", args[0])
}

func (c *console) renderNftables(path string) error {
	policy, _, err := c.compile(policyfile.Read, path, c.profile(network.E2B()))
	if err != nil {
		return err
	}
	if c.json {
		printJSON(c, map[string]string{"rules": nftables.Render(policy)})
	} else {
		fmt.Fprint(c.out, nftables.Render(policy))
	}
	return nil
}

func (c *console) renderObject(kind kubepolicy.Kind, path string, options kubepolicy.Options, onlyListed bool) error {
	profile := c.profile(kind.Profile())
	profile.Features |= ingress.Features // an ingress proxy in front of the pod enforces those
	policy, file, err := c.compile(policyfile.Read, path, profile)
	if err != nil {
		return err
	}
	if onlyListed {
		options.OnlyListed = &file.Config
	}
	object, err := kind.Render(policy, options)
	if errors.As(err, &file.Invalid) {
		c.report(c.errOut, file, nil)
		return errNo
	}
	if err != nil {
		return err
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, object, "", "  "); err != nil {
		return err
	}
	fmt.Fprintln(c.out, indented.String())
	return nil
}
