// Package offer chooses the entry that a denial message suggests.
package offer

import (
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// Entry returns an entry that profile accepts, and that allows d if it is added to
// the allowOut of the policy that made the decision. It reports false if there is none.
func Entry(profile network.Profile, d network.Destination, decision network.Decision) (string, bool) {
	if decision.Reason != network.ReasonDenyOut && decision.Reason != network.ReasonInternetOff {
		return "", false
	}
	if decision.Reason == network.ReasonDenyOut && decision.Entry != network.AllTraffic && d.Addr.IsValid() && d.Method == "" {
		d.Host = "" // names are valid only where everything else is denied
	}
	// For a request, a name alone would undo the policy's other request entries.
	entry, ok := profile.EntryFor(d)
	if !ok || d.Method != "" && !strings.Contains(entry, "://") {
		return "", false
	}
	return entry, true
}
