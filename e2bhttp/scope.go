package e2bhttp

import (
	"fmt"
	"net/http"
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
