package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/ingress"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
	"github.com/e2bnet/e2bnet/network/nftables"
)

func (c *console) render(args []string) error {
	flags := c.newFlags("render nftables|networkpolicy|trafficpolicy FILE")
	name := flags.String("name", "sandbox", "for Kubernetes, the `name` of the sandbox and of the object")
	namespace := flags.String("namespace", "", "for Kubernetes, the object's `namespace`")
	args, err := c.parse(flags, args, 2)
	if err != nil {
		return err
	}
	options := kubepolicy.Options{Name: *name, Namespace: *namespace, PodLabels: map[string]string{"agents.kruise.io/sandbox-name": *name}}
	switch strings.ToLower(args[0]) {
	case "nftables":
		return c.renderNftables(args[1])
	case "networkpolicy":
		return c.renderObject(kubepolicy.NetworkPolicy, args[1], options)
	case "trafficpolicy":
		return c.renderObject(kubepolicy.TrafficPolicy, args[1], options)
	}
	return fmt.Errorf("cannot render %q; write nftables, networkpolicy or trafficpolicy", args[0])
}

func (c *console) renderNftables(path string) error {
	policy, err := c.compile(path, network.E2B())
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

func (c *console) renderObject(kind kubepolicy.Kind, path string, options kubepolicy.Options) error {
	profile := kind.Profile()
	profile.Features |= ingress.Features // a gate in front of the pod enforces those
	policy, err := c.compile(path, profile)
	if err != nil {
		return err
	}
	object, err := kind.Render(policy, options)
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
