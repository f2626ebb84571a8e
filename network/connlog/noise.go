package connlog

import (
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// logNames has each name in a log, and whether the name led to an address that
// no list can open.
type logNames map[string]bool

func namesIn(log Log) logNames {
	// The gateway's reason for the address of the host or of a sandbox.
	const reasonLocal network.Reason = "local"
	names := logNames{}
	for _, row := range log.Entries {
		isClosed := row.Reason == network.ReasonBlocked || row.Reason == reasonLocal
		names[row.Host] = names[row.Host] || isClosed && row.Protocol != network.ProtocolDNS
	}
	return names
}

// privateDomains are the search domains of one label that machines commonly have.
var privateDomains = []string{"local", "localdomain", "internal", "lan", "home", "corp"}

// isNoise reports whether a denied row is a lookup that no entry would make useful.
func (s *suggester) isNoise(row Row) bool {
	if row.Protocol != network.ProtocolDNS {
		return false
	}
	return s.names[row.Host] || strings.HasSuffix(row.Host, ".arpa") || s.names.hasSearchDomain(row.Host)
}

// hasSearchDomain reports whether name is another name of the log followed by a
// search domain, as "pypi.org.svc.cluster.local" is, and "example.com.au" is not.
func (names logNames) hasSearchDomain(name string) bool {
	for i := strings.IndexByte(name, '.') + 1; i < len(name); i++ {
		if name[i] != '.' {
			continue
		}
		domain := name[i+1:]
		if _, ok := names[name[:i]]; ok && (strings.Contains(domain, ".") || slices.Contains(privateDomains, domain)) {
			return true
		}
	}
	return false
}
