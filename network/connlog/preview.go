package connlog

import (
	"slices"

	"github.com/e2bnet/e2bnet/network"
)

// Changes is the response of the preview route.
type Changes struct {
	// Warnings are the update's own. [Preview] leaves the list empty.
	Warnings []network.Problem `json:"warnings"`
	// NewlyDenied has the allowed and failed rows that the policy denies.
	NewlyDenied []Row `json:"newlyDenied"`
	// NewlyAllowed has the denied rows that the policy allows.
	NewlyAllowed []Row `json:"newlyAllowed"`
	// Unknown has the rows with no name that the policy denies by address, but that
	// one of its names could allow. A node learns a connection's name only while
	// the sandbox's policy has names.
	Unknown []Row `json:"unknown,omitempty"`
}

// Preview returns the rows whose recorded verdict differs from the verdict of
// policy, in the log's order. A denial that no policy caused, such as one for a
// limit, does not change. Only Unknown can be nil.
func Preview(policy *network.Policy, log Log) Changes {
	changes := Changes{Warnings: []network.Problem{}, NewlyDenied: []Row{}, NewlyAllowed: []Row{}}
	namePorts := policy.NamePorts()
	for _, row := range log.Entries {
		switch allowed := allows(policy, row); {
		case !allowed && (row.Outcome != Denied || deniedByLists(row)) && nameCouldAllow(policy, namePorts, row):
			changes.Unknown = append(changes.Unknown, row)
		case row.Outcome != Denied && !allowed:
			changes.NewlyDenied = append(changes.NewlyDenied, row)
		// The operator's resolver can be in a blocked range, and a policy can open it.
		case row.Outcome == Denied && allowed && (deniedByLists(row) || row.Reason == network.ReasonBlocked && row.IP.IsValid()):
			changes.NewlyAllowed = append(changes.NewlyAllowed, row)
		}
	}
	return changes
}

func allows(policy *network.Policy, row Row) bool {
	// Such a row shows that the node filters DNS, even if the Profile does not say so.
	if row.Protocol == network.ProtocolDNS || row.Reason == network.ReasonDNSFilter {
		policy = policy.WithDNSFilter()
	}
	return policy.Route(row.Destination()).Allowed
}

func nameCouldAllow(policy *network.Policy, namePorts []network.PortRange, row Row) bool {
	hasPort := func(ports network.PortRange) bool { return ports.First <= row.Port && row.Port <= ports.Last }
	return row.Host == "" && row.Protocol == network.ProtocolTCP && slices.ContainsFunc(namePorts, hasPort) &&
		policy.Decide(row.Destination()).Reason != network.ReasonBlocked
}

// deniedByLists reports whether other lists could have allowed a denied row.
func deniedByLists(row Row) bool {
	switch row.Reason {
	case network.ReasonDenyOut, network.ReasonInternetOff, network.ReasonDNSFilter, network.ReasonProxy, network.ReasonCeiling:
		return true
	}
	return false
}
