package e2bclient

import (
	"maps"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// AllowOnly returns egress settings that allow the entries and deny everything
// else. An entry is anything that allowOut accepts, such as a name or a range.
func AllowOnly(entries ...string) network.Egress {
	return network.Egress{AllowOut: slices.Clone(entries), DenyOut: []string{network.AllTraffic}}
}

// BlockAll returns egress settings that deny all outbound traffic.
func BlockAll() network.Egress { return AllowOnly() }

// WithHeader returns a copy of e that also sets a header on each HTTPS request to
// host, which is a name or "*.suffix". It keeps the host's other headers. A header
// rule grants no access, so e must also allow the host.
func WithHeader(e network.Egress, host, name, value string) network.Egress {
	e = network.Config{Egress: e}.Clone().Egress
	if e.Rules == nil {
		e.Rules = map[string][]network.Rule{}
	}
	host = existingKey(e.Rules, host)
	if len(e.Rules[host]) == 0 {
		e.Rules[host] = make([]network.Rule, 1)
	}
	rule := &e.Rules[host][0]
	if rule.Transform == nil {
		rule.Transform = &network.Transform{}
	}
	if rule.Transform.Headers == nil {
		rule.Transform.Headers = map[string]network.Secret{}
	}
	rule.Transform.Headers[existingKey(rule.Transform.Headers, name)] = network.NewSecret(value)
	return e
}

// existingKey returns key as m spells it, because servers reject two keys that
// differ only in case.
func existingKey[V any](m map[string]V, key string) string {
	key = strings.TrimSpace(key)
	for existing := range maps.Keys(m) {
		if strings.EqualFold(strings.TrimSpace(existing), key) {
			return existing
		}
	}
	return key
}

// SecretPlaceholder returns the text that stands for a stored secret in a header
// value. The platform inserts the secret outside the sandbox.
func SecretPlaceholder(name string) string { return placeholder(network.PlaceholderSecret, name) }

// IdentityPlaceholder is like SecretPlaceholder, for a token of CreateOptions.IAM.
func IdentityPlaceholder(name string) string {
	return placeholder(network.PlaceholderIdentityToken, name)
}

func placeholder(kind network.PlaceholderKind, name string) string {
	return "${e2b." + string(kind) + "." + name + "}"
}
