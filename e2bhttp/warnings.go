package e2bhttp

import (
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
	warnings := profile.Warnings(egressOf(u))
	if isFalse(before.AllowInternetAccess) && u.AllowInternetAccess == nil && allowsByDefault(profile, egressOf(u)) {
		warnings = append([]network.Problem{{
			Field: "allow_internet_access", Code: network.CodeInternetOpened,
			Message: "was false, and an update clears what it omits, so all that denyOut does not list is allowed; send false again to keep it, or true to confirm",
		}}, warnings...)
	}
	return firstWarnings(warnings)
}

func isEmpty(e network.Egress) bool { return reflect.ValueOf(&e).Elem().IsZero() }

func firstWarnings(all []network.Problem) []network.Problem { return all[:min(len(all), maxWarnings)] }

// allowsByDefault asks about ICMP to a name alone, which no entry can match.
func allowsByDefault(profile network.Profile, c network.Config) bool {
	policy, _ := profile.Compile(c) // a nil Policy denies everything
	return policy.Route(network.Destination{Host: "example.com", Protocol: network.ProtocolICMP}).Reason == network.ReasonDefault
}

func setWarnings(header http.Header, warnings []network.Problem) {
	for _, warning := range warnings {
		header.Add(wire.WarningHeader, wire.FormatWarning(warning))
	}
	if len(warnings) > 0 {
		exposeHeaders(header, wire.WarningHeader)
	}
}
