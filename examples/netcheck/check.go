package main

import (
	"fmt"
	"io"

	"github.com/e2bnet/e2bnet/network"
)

func (c *console) check(args []string) error {
	args, err := c.parse(c.newPolicyFlags("check FILE"), args, 1)
	if err != nil {
		return err
	}
	file, err := c.load(args[0], c.profile(network.E2B()))
	if err != nil {
		return err
	}
	c.report(c.out, file, c.warnings(file))
	return verdictError(file.Invalid == nil)
}

func (c *console) warnings(file policyFile) []network.Problem {
	found := c.profile(network.E2B()).Warnings(file.Config)
	if file.List != nil {
		file.List.NameLines(found)
	} else if file.IsCreate {
		for i := range found {
			found[i].Field = "network." + found[i].Field
		}
	} else if i := file.Config.Ingress; i.AllowPublicTraffic != nil || i.MaskRequestHost != "" || len(i.HTTPSPorts) > 0 {
		found = append(found, network.Problem{
			Code:    network.CodeCreateOnly,
			Message: "an update cannot change allowPublicTraffic, maskRequestHost or httpsPorts; leave them out",
		})
	}
	return found
}

// report prints the verdict on a file: as text to w, or as JSON to the output.
func (c *console) report(w io.Writer, file policyFile, warnings []network.Problem) {
	var invalid network.ValidationError
	if file.Invalid != nil {
		invalid = *file.Invalid
	}
	if c.json {
		printJSON(c, struct {
			Valid    bool              `json:"valid"`
			Problems []network.Problem `json:"problems"`
			Omitted  int               `json:"omitted,omitzero"`
			Warnings []network.Problem `json:"warnings"`
		}{file.Invalid == nil, append([]network.Problem{}, invalid.Problems...), invalid.Omitted, append([]network.Problem{}, warnings...)})
		return
	}
	for _, problem := range invalid.Problems {
		fmt.Fprintln(w, "error:", problem)
	}
	if invalid.Omitted > 0 {
		fmt.Fprintf(w, "and %d more\n", invalid.Omitted)
	}
	for _, warning := range warnings {
		fmt.Fprintln(w, "warning:", warning)
	}
	switch {
	case file.Invalid != nil:
		fmt.Fprintf(w, "%s: invalid\n", file.name)
	case file.List != nil:
		fmt.Fprintf(w, "%s: valid, as a list of what to allow\n", file.name)
	case file.IsCreate:
		fmt.Fprintf(w, "%s: valid, as the network of a create\n", file.name)
	default:
		fmt.Fprintf(w, "%s: valid, as an update\n", file.name)
	}
}
