package flow

import (
	"cmp"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// Event has the fields of egress.Event.
type Event struct {
	SandboxID   string
	Destination network.Destination
	Decision    network.Decision
	Duration    time.Duration
	Failure     network.Reason
}

// Outcome is how a connection, a DNS query or a request ended.
type Outcome struct {
	// Route is what was allowed, if anything was.
	Route Route
	// Err is nil for traffic that is carried. Otherwise it is a [*Denial], or the cause of a failure.
	Err error
	// Began is the start of the Event's Duration, if it has one.
	Began time.Time
	// Origin is the allowed name that led to a query's name, if that is only a CNAME target.
	Origin string
}

// Report records an outcome. After one with no error, Count adds to its row.
func (f *Flow) Report(o Outcome) {
	if o.Err != nil && AsDenial(o.Err) == nil {
		if f.Ctx.Err() == nil {
			f.Node.Logger.Debug("egress: destination not reached", "sandbox", f.Sandbox.ID, "address", o.Route.Addr, "name", o.Route.Host, "err", o.Err)
		}
		if !o.Route.Decision.Allowed || f.revocation() != nil {
			return // the flow ended before the decision, or Finish reports a denial
		}
	}
	if meter := f.Sandbox.Report(o); o.Err == nil {
		f.meter = meter
	}
}

// Count adds bytes that the guest has sent and received to the flow's row.
func (f *Flow) Count(sent, received int) {
	if sent+received > 0 {
		f.meter.Add(uint64(sent), uint64(received))
	}
}

// Report is [Flow.Report] for traffic that has no flow. It writes to the log first,
// because the host's callback may block or panic.
func (sb *Sandbox) Report(o Outcome) connlog.Meter {
	e, meter := sb.record(o)
	if sb.node.OnDecision != nil {
		if !o.Began.IsZero() {
			e.Duration = time.Since(o.Began)
		}
		sb.node.OnDecision(e)
	}
	return meter
}

func (sb *Sandbox) record(o Outcome) (e Event, meter connlog.Meter) {
	e = Event{SandboxID: sb.ID, Destination: o.Route.Destination, Decision: o.Route.Decision}
	d := AsDenial(o.Err)
	if d != nil {
		if d.Destination.Addr.Port() != 0 || !e.Decision.Allowed { // a lookup that is over a limit has no port
			e.Destination = d.Destination
		}
		e.Decision = d.Decision
	}
	if to := &e.Destination; to.Host == "" && to.Protocol == "" && !SendsHostname(to.Addr.Port()) {
		to.Host = sb.LookedUp(to.Addr.Addr())
	}
	switch row := e.Destination; {
	case o.Err != nil && d == nil:
		failure := FailureOf(o.Err)
		e.Failure, row.Host = failure.Reason, cmp.Or(o.Origin, row.Host) // a failed row has no room for both names
		sb.Log.RecordFailure(row, failure.Reason, cmp.Or(failure.Entry, e.Decision.Entry))
	case o.Err == nil && o.Origin != "":
		meter = sb.Log.Record(row, network.Decision{Allowed: true, Reason: connlog.ReasonCNAME, Entry: o.Origin})
	default:
		meter = sb.Log.Record(row, e.Decision)
	}
	return e, meter
}

// maxPendingReports bounds the reports on traffic that no sandbox's limit counts.
const maxPendingReports = 1024

// TurnAway reports traffic that Open refused, and calls refuse before the host's
// callback. If that callback has fallen far behind, it does not get the event, so that
// a flood cannot accumulate goroutines.
func (n *Node) TurnAway(sandboxID string, d *Denial, refuse func()) {
	e := Event{SandboxID: sandboxID, Destination: d.Destination, Decision: d.Decision}
	if sb := n.Sandbox(sandboxID); sb != nil {
		e, _ = sb.record(Outcome{Err: d})
	}
	refuse()
	defer n.pendingReports.Add(-1)
	if n.pendingReports.Add(1) <= maxPendingReports && n.OnDecision != nil {
		n.OnDecision(e)
	}
}
