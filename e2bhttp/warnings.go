package e2bhttp

import (
	"cmp"
	"net/http"
	"reflect"
	"slices"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// maxWarnings keeps the headers of an update within the 4 KiB that proxies accept.
const maxWarnings = 20

// createWarnings names each field by its path in a create's body, as errors do.
func createWarnings(profile network.Profile, sb *sandbox.Sandbox) []network.Problem {
	warnings := ceilingWarnings(sb)
	if c := sb.RequestedNetwork(); !isEmpty(c.Egress) {
		warnings = firstWarnings(append(warnings, profile.Warnings(c)...))
	}
	return withNetworkPrefix(warnings)
}

func withNetworkPrefix(problems []network.Problem) []network.Problem {
	for i := range problems {
		problems[i].Field = "network." + problems[i].Field
	}
	return problems
}

func ceilingWarnings(sb *sandbox.Sandbox) []network.Problem {
	if sb.Requested == nil {
		return nil
	}
	return slices.Clone(sb.Requested.Warnings)
}

// updateWarnings has no warning for "{}", which is the usual way to allow everything.
func updateWarnings(profile network.Profile, before network.Config, u network.Update) []network.Problem {
	if isEmpty(u.Egress) {
		return nil
	}
	return firstWarnings(profile.Warnings(network.Config{AllowInternetAccess: cmp.Or(u.AllowInternetAccess, before.AllowInternetAccess), Egress: u.Egress}))
}

func isEmpty(e network.Egress) bool { return reflect.ValueOf(&e).Elem().IsZero() }

func firstWarnings(all []network.Problem) []network.Problem { return all[:min(len(all), maxWarnings)] }

func setWarnings(header http.Header, warnings []network.Problem) {
	for _, warning := range warnings {
		header.Add(wire.WarningHeader, wire.FormatWarning(warning))
	}
	if len(warnings) > 0 {
		exposeHeaders(header, wire.WarningHeader)
	}
}
