package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// This file writes each outcome to the sandbox's log, and then passes it to
// Options.OnDecision. The log comes first, because the callback may block or panic.

// report records a decision that took no time worth measuring.
func (g *Gateway) report(sb *sandbox, destination network.Destination, decision network.Decision) {
	sb.log.Record(destination, decision)
	g.emit(Event{SandboxID: sb.id, Destination: destination, Decision: decision}, time.Time{})
}

func (f *flow) report(destination network.Destination, decision network.Decision) {
	f.gateway.report(f.sandbox, destination, decision)
}

func (g *Gateway) emit(e Event, began time.Time) {
	if g.options.OnDecision == nil {
		return
	}
	if !began.IsZero() {
		e.Duration = time.Since(began)
	}
	g.options.OnDecision(e)
}

// maxPendingReports bounds the reports on traffic that no sandbox's limit counts.
const maxPendingReports = 1024

// reportUncounted drops the event if OnDecision has fallen far behind, so that a
// flood cannot accumulate goroutines. It does not write to a log.
func (g *Gateway) reportUncounted(sandboxID string, d *denial) {
	defer g.pendingReports.Add(-1)
	if g.pendingReports.Add(1) <= maxPendingReports {
		g.emit(Event{SandboxID: sandboxID, Destination: d.destination, Decision: d.decision}, time.Time{})
	}
}

// reportOutcome records how an attempt to connect ended.
func (f *flow) reportOutcome(l link, err error, began time.Time) {
	e := Event{SandboxID: f.sandbox.id, Destination: l.route.Destination, Decision: l.decision}
	if d := asDenial(err); d != nil {
		if d.destination.Addr.Port() != 0 || !l.decision.Allowed { // a lookup that is over a limit has no port
			e.Destination = d.destination
		}
		e.Decision = d.decision
	} else if err != nil {
		f.logUnreached(e.Destination, err)
		if e.Failure = failureReason(err); !l.decision.Allowed {
			return // the flow ended before the decision
		}
	}
	switch {
	case e.Failure == "":
		f.sandbox.log.Record(e.Destination, e.Decision)
	case !f.wasRevoked(): // otherwise finish records the denial
		f.sandbox.log.RecordFailure(e.Destination, e.Failure, e.Decision.Entry)
	}
	f.gateway.emit(e, began)
}

// reportFailure records that a request failed on a connection that decision allowed.
func (f *flow) reportFailure(destination network.Destination, decision network.Decision, reason network.Reason, entry string) {
	f.sandbox.log.RecordFailure(destination, reason, entry)
	f.gateway.emit(Event{SandboxID: f.sandbox.id, Destination: destination, Decision: decision, Failure: reason}, time.Time{})
}

func (f *flow) logUnreached(destination network.Destination, err error) {
	if f.ctx.Err() == nil {
		f.gateway.options.Logger.Debug("egress: destination not reached",
			"sandbox", f.sandbox.id, "address", destination.Addr, "name", destination.Host, "err", err)
	}
}

// failure is an error whose reason is known where it occurs.
type failure struct {
	reason network.Reason
	error
}

func (f failure) Unwrap() error { return f.error }

// failureReason says why allowed traffic did not reach its destination.
func failureReason(err error) network.Reason {
	var (
		known      failure
		lookup     *net.DNSError
		unverified *tls.CertificateVerificationError
		timeout    net.Error
	)
	switch {
	case errors.As(err, &known):
		return known.reason
	case errors.As(err, &lookup) && lookup.IsNotFound:
		return connlog.ReasonNoSuchName
	case errors.As(err, &unverified):
		return connlog.ReasonCertificate
	case errors.Is(err, syscall.ECONNREFUSED):
		return connlog.ReasonRefused
	case errors.As(err, &timeout) && timeout.Timeout(), errors.Is(err, context.Canceled): // the gateway stopped waiting
		return connlog.ReasonTimedOut
	}
	return connlog.ReasonUnreachable
}
