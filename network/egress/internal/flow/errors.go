package flow

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// The gateway's reasons for a denial. Package egress documents them.
const (
	ReasonLocal      network.Reason = "local"
	ReasonLimit      network.Reason = "limit"
	ReasonRerouted   network.Reason = "rerouted"
	ReasonRequest    network.Reason = "request"
	ReasonHiddenName network.Reason = "hiddenName"
)

// Denial is a decision to deny, as an error.
type Denial struct {
	Destination network.Destination
	Decision    network.Decision
}

// Denied returns a Denial that no entry caused.
func Denied(destination network.Destination, reason network.Reason) *Denial {
	return &Denial{destination, network.Decision{Reason: reason}}
}

func (d *Denial) Error() string {
	target := d.Destination.Addr.String()
	if port := d.Destination.Addr.Port(); d.Destination.Host != "" {
		if target = d.Destination.Host; port != 0 && !SendsHostname(port) {
			target = fmt.Sprintf("%s:%d", target, port)
		}
	}
	why := string(d.Decision.Reason)
	if d.Decision.Entry != "" {
		why += ": " + d.Decision.Entry
	}
	return fmt.Sprintf("the sandbox's network policy denies %s (%s)", target, why)
}

// AsDenial returns the Denial in err, or nil.
func AsDenial(err error) *Denial {
	if err == nil {
		return nil // avoids allocating d
	}
	var d *Denial
	errors.As(err, &d)
	return d
}

// Failure is an error whose reason for the log is known where it occurs.
type Failure struct {
	Reason network.Reason
	// Entry, if set, takes the place of the entry that allowed the traffic in the log's row.
	Entry string
	// Err is logged, so it must not quote a secret.
	Err error
}

func (f Failure) Error() string { return f.Err.Error() }
func (f Failure) Unwrap() error { return f.Err }

// FailureOf says why allowed traffic did not reach its destination.
func FailureOf(err error) Failure {
	var (
		known      = Failure{Reason: connlog.ReasonUnreachable, Err: err}
		lookup     *net.DNSError
		unverified *tls.CertificateVerificationError
		timeout    net.Error
	)
	switch {
	case errors.As(err, &known):
	case errors.As(err, &lookup) && lookup.IsNotFound:
		known.Reason = connlog.ReasonNoSuchName
	case errors.As(err, &unverified):
		known.Reason = connlog.ReasonCertificate
	case errors.Is(err, syscall.ECONNREFUSED):
		known.Reason = connlog.ReasonRefused
	case errors.As(err, &timeout) && timeout.Timeout(), errors.Is(err, context.Canceled): // the gateway stopped waiting
		known.Reason = connlog.ReasonTimedOut
	}
	return known
}

// ErrPanicked is set before a call, and stays if the call panics.
var ErrPanicked = errors.New("the host's code panicked")

// SurvivePanic is deferred on each goroutine that runs the host's code.
func (n *Node) SurvivePanic() {
	value := recover()
	if value == nil {
		return
	}
	what := fmt.Sprintf("%T", value) // the value itself may hold a secret
	if err, ok := value.(runtime.Error); ok {
		what = err.Error()
	}
	n.Logger.Error("egress: panic", "panic", what, "stack", string(debug.Stack()))
}
