// Package hostlist reads the list of servers to which a secret may be sent.
package hostlist

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// List holds normalized names and "*.suffix" wildcards. Nil allows every host.
type List []string

// Parse reads a comma-separated list. It never returns an empty List without an
// error. Its errors finish a sentence that begins with the field's name.
func Parse(list string) (List, error) {
	parsed, err := ParseStored(list)
	if wide := parsed.PublicWildcard(); wide != "" {
		return nil, fmt.Errorf(`%q covers anyone who registers a name there; write the servers' own domain, as in "*.example%s"`, wide, wide[1:])
	}
	return parsed, err
}

// ParseStored is like [Parse], but accepts a wildcard over a public suffix.
func ParseStored(list string) (List, error) {
	var parsed List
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
		return nil, errors.New(`is empty; write a list such as "api.example.com, *.example.org"`)
	}
	return parsed, nil
}

// PublicWildcard returns an entry such as "*.com", under which anyone can register a name, or "".
func (h List) PublicWildcard() string {
	for _, pattern := range h {
		if name, ok := strings.CutPrefix(pattern, "*."); ok {
			if suffix, icann := publicsuffix.PublicSuffix("any." + name); icann && len(suffix) >= len(name) {
				return pattern
			}
		}
	}
	return ""
}

// Allows matches as allowOut does: a wildcard covers subdomains at any depth, but not its own suffix.
func (h List) Allows(host string) bool {
	if h == nil {
		return true
	}
	host = network.NormalizeHost(host)
	return slices.ContainsFunc(h, func(pattern string) bool {
		return pattern == host || pattern[0] == '*' && strings.HasSuffix(host, pattern[1:])
	})
}
