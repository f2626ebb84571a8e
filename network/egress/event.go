package egress

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// Event is one decision on a connection, a DNS query or a refused HTTP request.
// If a policy update ends a connection, a second Event reports the denial.
type Event struct {
	// SandboxID is empty if the traffic came from no attached address.
	SandboxID string
	// Destination has the address that the gateway resolved, or else the address
	// that the sandbox chose. Its Host is the hostname that the sandbox sent or
	// queried, in the form of [network.NormalizeHost]. A name that was sent to the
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
	ReasonLocal    network.Reason = "local"    // the address is the host's own, or a sandbox's
	ReasonLimit    network.Reason = "limit"    // the sandbox is at Options.MaxConnections, or at its share of a full node
	ReasonRerouted network.Reason = "rerouted" // an update changed the proxy, a header rule or what is inspected; a new connection may pass
	ReasonRequest  network.Reason = "request"  // an HTTP request is malformed or too large, or its Host or method is not accepted on its connection
)

// denial is a decision to deny, as an error.
type denial struct {
	destination network.Destination
	decision    network.Decision
}

func denied(destination network.Destination, reason network.Reason) *denial {
	return &denial{destination, network.Decision{Reason: reason}}
}

func (d *denial) Error() string {
	target := d.destination.Addr.String()
	if port := d.destination.Addr.Port(); d.destination.Host != "" {
		if target = d.destination.Host; port != 0 && !sendsHostname(port) {
			target = fmt.Sprintf("%s:%d", target, port)
		}
	}
	why := string(d.decision.Reason)
	if d.decision.Entry != "" {
		why += ": " + d.decision.Entry
	}
	return fmt.Sprintf("the sandbox's network policy denies %s (%s)", target, why)
}

func asDenial(err error) *denial {
	if err == nil {
		return nil // avoids allocating d
	}
	var d *denial
	errors.As(err, &d)
	return d
}

// errPanicked is set before a call, and stays if the call panics.
var errPanicked = errors.New("the host's code panicked")

// survivePanic is deferred on each goroutine that runs the host's code.
func (g *Gateway) survivePanic() {
	value := recover()
	if value == nil {
		return
	}
	what := fmt.Sprintf("%T", value) // the value itself may hold a secret
	if err, ok := value.(runtime.Error); ok {
		what = err.Error()
	}
	g.options.Logger.Error("egress: panic", "panic", what, "stack", string(debug.Stack()))
}
