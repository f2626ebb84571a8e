package e2bhttp

import (
	"fmt"
	"net/http"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// checkScope keeps a caller with a scope away from its team's credentials. It goes
// by the path, so that no route added there can forget the check.
func checkScope(caller Caller, r *route) error {
	if resource := r.segments[0]; caller.Scope != "" && (resource == "api-keys" || resource == "secrets") {
		return &Error{
			Status: http.StatusForbidden, Code: "forbidden",
			Message: fmt.Sprintf("this API key has the scope %q, which does not include /%s; use a key that has no scope", caller.Scope, resource),
		}
	}
	return nil
}

// networkOf hides header values from a caller with a scope, because they are often
// another key's credentials. Such a caller still sees the rules that it wrote, so
// that it can read, edit and write them back.
func (c Caller) networkOf(sb *sandbox.Sandbox) wire.NetworkInfo {
	return wire.NewNetworkInfo(sb.RequestedNetwork(), func(rule network.Rule) bool {
		return c.Scope == "" || c.KeyID != "" && rule.Author == c.KeyID
	})
}

// marked returns the rules that c sends, as they are stored. Those of a caller with
// a scope can use only the secrets that are bound to hosts.
func (c Caller) marked(rules map[string][]network.Rule) map[string][]network.Rule {
	if c.Scope == "" {
		return rules
	}
	rules = network.Egress{Rules: rules}.Restricted().Rules
	for _, list := range rules {
		for i := range list {
			list[i].Author = c.KeyID
		}
	}
	return rules
}
