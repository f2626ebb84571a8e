package secret

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// hosts holds normalized names and "*.suffix" wildcards. Nil allows every host.
type hosts []string

// parseHosts reads the value of HostsKey. It never returns an empty list without an error.
func parseHosts(list string) (hosts, error) {
	var parsed hosts
	for entry := range strings.SplitSeq(list, ",") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		if strings.ContainsAny(entry, ":/@?") { // not quoted, because a URL may hold a credential
			return nil, fmt.Errorf(`entry %d has a scheme, port or path; write only a name, such as "api.example.com"`, len(parsed)+1)
		}
		suffix, wildcard := strings.CutPrefix(entry, "*.")
		name := network.NormalizeHost(suffix)
		if name == "" {
			return nil, fmt.Errorf(`%s is not a name or a wildcard; write a list such as "api.example.com, *.example.org"`, quote.Short(entry))
		}
		if wildcard {
			name = "*." + name
		}
		parsed = append(parsed, name)
	}
	if parsed == nil {
		return nil, errors.New(`is empty; write a list such as "api.example.com, *.example.org", or remove the key to allow every host`)
	}
	return parsed, nil
}

// allow matches as allowOut does: a wildcard covers subdomains at any depth, but not its own suffix.
func (h hosts) allow(host string) bool {
	if h == nil {
		return true
	}
	host = network.NormalizeHost(host)
	return slices.ContainsFunc(h, func(pattern string) bool {
		return pattern == host || pattern[0] == '*' && strings.HasSuffix(host, pattern[1:])
	})
}
