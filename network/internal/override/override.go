// Package override names the headers from which some servers take a request's
// method or path. The model and the gateway must agree on them.
package override

import (
	"slices"
	"strings"
)

// IsMethod reports whether a header can replace a request's method.
func IsMethod(header string) bool {
	return isOneOf(header, "X-Http-Method-Override", "X-Http-Method", "X-Method-Override")
}

// IsPath reports whether a header can replace a request's path.
func IsPath(header string) bool { return isOneOf(header, "X-Original-Url", "X-Rewrite-Url") }

// isOneOf reads "_" as "-", as CGI servers do.
func isOneOf(header string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return len(header) == len(name) && strings.EqualFold(strings.ReplaceAll(header, "_", "-"), name)
	})
}
