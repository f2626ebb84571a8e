package connlog

import "github.com/e2bnet/e2bnet/network"

// Changes is the response of the preview route.
type Changes struct {
	// Warnings are the update's own. [Preview] leaves the list empty.
	Warnings []network.Problem `json:"warnings"`
	// NewlyDenied has the allowed and failed rows that the policy denies.
	NewlyDenied []Row `json:"newlyDenied"`
	// NewlyAllowed has the denied rows that the policy allows.
	NewlyAllowed []Row `json:"newlyAllowed"`
}

// Preview returns the rows whose recorded verdict differs from the verdict of
// policy, in the log's order. A denial that no policy caused, such as one for a
// limit, does not change. No list in the result is nil.
func Preview(policy *network.Policy, log Log) Changes {
	changes := Changes{Warnings: []network.Problem{}, NewlyDenied: []Row{}, NewlyAllowed: []Row{}}
	for _, row := range log.Entries {
		switch allowed := allows(policy, row); {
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

// deniedByLists reports whether other lists could have allowed a denied row.
func deniedByLists(row Row) bool {
	switch row.Reason {
	case network.ReasonDenyOut, network.ReasonInternetOff, network.ReasonDNSFilter, network.ReasonCeiling:
		return true
	}
	return false
}
