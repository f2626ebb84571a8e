package e2bhttptest

import (
	"fmt"
	"slices"
	"strings"
)

// Group says whose behavior a check expects.
type Group string

// The groups, in the order of a Report.
const (
	// GroupE2B is what E2B's own server does, and its SDKs rely on.
	GroupE2B Group = "e2b"
	// GroupStricter is where this library differs from E2B on purpose, so E2B
	// itself is not expected to pass.
	GroupStricter Group = "stricter"
	// GroupAdditions is what E2B's open-source server lacks.
	GroupAdditions Group = "additions"
)

// Status is the outcome of a check.
type Status string

// The outcomes. Rejecting an optional feature or lacking an optional route is
// NotSupported. Accepting a field and then dropping it is a Fail.
const (
	Pass         Status = "pass"
	Fail         Status = "fail"
	NotSupported Status = "not supported"
)

// Result is the outcome of one check. It holds no key or token.
type Result struct {
	Group Group
	// Name says what the check expects. Later versions may reword and add checks.
	Name   string
	Status Status
	// Detail says why the Status is not Pass.
	Detail string
	// Transcript holds the latest requests and responses of a check that failed.
	Transcript string
}

// Report is the outcome of a Run.
type Report struct {
	Results []Result
	// Leftovers are the paths of the resources that the server did not remove. Each sandbox
	// times out within minutes.
	Leftovers []string
}

// Conforms reports whether checks ran and none of GroupE2B failed. The other
// groups do not count, since E2B itself would not pass them.
func (r Report) Conforms() bool {
	return len(r.Results) > 0 && !slices.ContainsFunc(r.Results, func(result Result) bool {
		return result.Group == GroupE2B && result.Status == Fail
	})
}

// String returns a table of the results, then each failure with its requests
// and responses, then the totals.
func (r Report) String() string {
	titles := map[Group]string{
		GroupE2B: "E2B's behaviour", GroupStricter: "Stricter than E2B", GroupAdditions: "Additions to E2B",
	}
	var table, failures, totals strings.Builder
	for _, group := range groups() {
		counts := map[Status]int{}
		for _, result := range r.Results {
			if result.Group != group {
				continue
			}
			if len(counts) == 0 {
				fmt.Fprintln(&table, titles[group])
			}
			counts[result.Status]++
			fmt.Fprintf(&table, "  %-*s  %s", len(NotSupported), result.Status, result.Name)
			switch result.Status {
			case NotSupported:
				fmt.Fprintf(&table, " (%s)", result.Detail)
			case Fail:
				text := strings.ReplaceAll(strings.TrimSpace(result.Detail+"\n"+result.Transcript), "\n", "\n  ")
				fmt.Fprintf(&failures, "Failed (%s): %s\n  %s\n\n", group, result.Name, text)
			}
			fmt.Fprintln(&table)
		}
		if len(counts) > 0 {
			fmt.Fprintln(&table)
			fmt.Fprintf(&totals, "%s: %d pass, %d fail, %d not supported\n", titles[group], counts[Pass], counts[Fail], counts[NotSupported])
		}
	}
	if len(r.Leftovers) > 0 {
		fmt.Fprintf(&totals, "Could not remove: %s\n", strings.Join(r.Leftovers, ", "))
	}
	return table.String() + failures.String() + totals.String()
}
