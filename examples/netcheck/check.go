package main

import (
	"fmt"
	"io"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/network"
)

func (c *console) check(args []string) error {
	args, err := c.parse(c.newPolicyFlags("check FILE"), args, 1)
	if err != nil {
		return err
	}
	file, err := c.load(policyfile.Read, args[0], c.profile(network.E2B()))
	if err != nil {
		return err
	}
	c.report(c.out, file, c.warnings(file))
	return verdictError(file.Invalid == nil)
}

func (c *console) warnings(file policyFile) []network.Problem {
	found := c.profile(network.E2B()).Warnings(file.Config)
	if allow := file.Config.Egress.AllowOut; file.Invalid == nil && allow != nil && !file.Config.Restricts() {
		found = append(found, network.Problem{
			Field: "allowOut", Code: network.CodeNoEffect,
			Message: fmt.Sprintf("is empty and nothing is denied, so a server allows everything; add %q to denyOut", network.AllTraffic),
		})
	}
	file.Locate(found)
	if file.Format == policyfile.Update && file.HasIngress() {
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
	case file.needsExtensions:
		fmt.Fprintf(w, "%s: invalid for E2B; it is valid with -extensions\n", file.name)
	case file.Invalid != nil:
		fmt.Fprintf(w, "%s: invalid\n", file.name)
	default:
		fmt.Fprintf(w, "%s: valid, as %s\n", file.name, file.Format)
	}
}
