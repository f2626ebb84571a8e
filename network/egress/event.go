package egress

import (
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// Event is one decision on a connection, a DNS query or a refused HTTP request.
// If a policy update ends a connection, a second Event reports the denial.
type Event struct {
	// SandboxID is empty if the traffic came from no attached address.
	SandboxID string
	// Destination has the address that the gateway resolved, or else the address
	// that the sandbox chose. Its Host is the hostname that the sandbox sent or
	// looked up, in the form of [network.NormalizeHost]. A name that was sent to the
	// forward proxy and not resolved has a port and no address.
	Destination network.Destination
	Decision    network.Decision

	// Duration is the time that a new connection or a forwarded query took to reach
	// its outcome, with the wait for a hostname, the lookup and the dial. It is zero
	// for other events.
	Duration time.Duration
	// Failure says why allowed traffic was not delivered, with a reason of package
	// connlog, such as "timedOut".
	Failure network.Reason
}

// The gateway's reasons for a denial, in addition to those of a Policy.
const (
	ReasonLocal      = flow.ReasonLocal      // "local": the address is the host's own, or a sandbox's
	ReasonLimit      = flow.ReasonLimit      // "limit": the sandbox is at its limit on connections or memory, or at its share of a full node
	ReasonRerouted   = flow.ReasonRerouted   // "rerouted": an update changed the proxy, a header rule or what is inspected; a new connection may pass
	ReasonRequest    = flow.ReasonRequest    // "request": an HTTP request is malformed or too large, or its Host or method is not accepted on its connection
	ReasonHiddenName = flow.ReasonHiddenName // "hiddenName": the client hides the server's name with Encrypted Client Hello
)
