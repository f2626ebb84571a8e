package kube

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/network"
)

// The keys of a Secret's data.
const (
	// ValueKey holds what a placeholder gives.
	ValueKey = "value"
	// HostsKey holds the comma-separated hosts that may get that value.
	HostsKey = "hosts"
	// HeadersKey holds the JSON of [Headers].
	HeadersKey = "headers"
)

// maxSecrets limits the watches that one pod's network costs its agent.
const maxSecrets = 32

// SecretData returns the value of one of a Secret's keys, or "".
func SecretData(secret *unstructured.Unstructured, key string) string {
	encoded, _, _ := unstructured.NestedString(secret.Object, "data", key)
	value, _ := base64.StdEncoding.DecodeString(encoded) // the API server has validated it
	return string(value)
}

// Placeholder returns the text that refers to a secret.
func Placeholder(name string) network.Secret { return network.NewSecret("${e2b.secrets." + name + "}") }

var placeholders = regexp.MustCompile(`\$\{e2b\.secrets\.([^}]*)\}`)

// WholePlaceholder returns the secret's name if value is one placeholder and nothing else.
func WholePlaceholder(value network.Secret) (name string, ok bool) {
	match := placeholders.FindStringSubmatch(value.Reveal())
	if match == nil || match[0] != value.Reveal() {
		return "", false
	}
	return strings.TrimSpace(match[1]), true
}

// SecretNames returns the secrets that a config refers to, as it spells them. More
// than one pod may use is a [*network.ValidationError].
func SecretNames(c network.Config) ([]string, error) {
	names := map[string]bool{}
	ReplaceHeaders(c, func(_, _ string, value network.Secret) network.Secret {
		for _, match := range placeholders.FindAllStringSubmatch(value.Reveal(), -1) {
			names[strings.TrimSpace(match[1])] = true
		}
		return value
	})
	if c.Egress.Proxy != nil {
		if name, ok := WholePlaceholder(c.Egress.Proxy.Password); ok {
			names[name] = true
		}
	}
	if len(names) > maxSecrets {
		return nil, &network.ValidationError{Problems: []network.Problem{{
			Field: "rules", Code: network.CodeLimit, Message: fmt.Sprintf("name %d secrets; use at most %d in one sandbox", len(names), maxSecrets),
		}}}
	}
	return slices.Sorted(maps.Keys(names)), nil
}

// Headers holds header values by the key of their rule and then by name. Where a
// rule's whole value is the placeholder of a Secret that has Headers, the value
// from there takes its place. It is then an ordinary value, which is not masked in
// responses and may hold placeholders of its own.
type Headers map[string]map[string]network.Secret

// SecretHeaders returns nil if a Secret has no Headers.
func SecretHeaders(secret *unstructured.Unstructured) (h Headers) {
	_ = json.Unmarshal([]byte(SecretData(secret, HeadersKey)), &h)
	return h
}

// ReplaceHeaders returns a copy of c in which replace has given each header value.
func ReplaceHeaders(c network.Config, replace func(ruleKey, header string, value network.Secret) network.Secret) network.Config {
	c = c.Clone()
	for key, rules := range c.Egress.Rules {
		for _, rule := range rules {
			if rule.Transform == nil {
				continue
			}
			for header, value := range rule.Transform.Headers {
				rule.Transform.Headers[header] = replace(key, header, value)
			}
		}
	}
	return c
}
