package sandbox

import (
	"errors"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// The life cycle is three pure functions, and one loop around them:
//
//   - decide turns a change into the record to store.
//   - next says what that record needs from the Runtime.
//   - settle turns the result of that step into the following record.
//   - Service.sync repeats the last two, and alone calls the Runtime.

// platform is what the Options say to those functions.
type platform struct {
	profile                        network.Profile
	canPause, diskOnly, hasCeiling bool
	// lease leaves a claim time for two steps: the Runtime's work, and then
	// recording or undoing it.
	lease time.Duration
}

// facts is all that decide, next and settle know besides the record. Each request
// and each job has its own. decide and settle return an updated copy.
type facts struct {
	*platform
	now time.Time
	// background is set for a job. It reports every failure, while a request reports
	// only those of its own operation and leaves the rest to Run.
	background bool
	// backoff is the part of the longest delay to wait after a failure, from 0 to 1.
	backoff float64

	// ceiling is nil until it has been read.
	ceiling *ceilingReading
	claim   claim

	// event names the work that a job has claimed.
	event EventKind
	// audits are the changes that no request made, to be reported once they are stored.
	audits []pendingAudit
	// verdict is the error for the caller.
	verdict error
}

type ceilingReading struct {
	config network.Config
	err    error
}

// claim is the work that one caller is responsible for.
type claim struct {
	// state and until identify the transition that the caller holds, if any.
	state State
	until time.Time

	// spec is set for a create, and instance once its guest has started. confirmed says
	// that the record may be running.
	spec               *Spec
	instance           Instance
	started, confirmed bool
	// undo makes a failed pause wake the guest again.
	undo bool
	// wake says that the guest is to resume. resume is nil if no client asked for that.
	wake   bool
	resume *ResumeOptions

	// update is set for a request that has stored a network.
	update *storedUpdate
	// apply is the generation that the caller has yet to apply, or zero. called says
	// that it has called ApplyNetwork.
	apply  int64
	called bool
	// derived is the generation that was made from facts.ceiling, or zero.
	derived int64
	// rechecks is how often the caller may still read the ceiling again.
	rechecks int
}

// maxRechecks ends a caller's work on a ceiling that keeps changing. Run goes on.
const maxRechecks = 3

// storedUpdate is what a request needs to report its network, or to withdraw it.
type storedUpdate struct {
	admission  network.Admission
	generation int64
	previous   storedNetwork
	// previousApplied says that previous was in force.
	previousApplied bool
}

type pendingAudit struct {
	action        AuditAction
	cause         AuditCause
	generation    int64
	before, after network.Config
}

// holds reports whether sb is still in the caller's transition. The deadline tells
// that transition from a later one of the same kind.
func (f *facts) holds(sb *Sandbox) bool {
	return f.claim.state != "" && sb.State == f.claim.state && sb.Recovery.RetryAt.Equal(f.claim.until)
}

// begin claims a transition, or renews the claim on the current one.
func (f *facts) begin(sb *Sandbox, transition State) {
	if sb.State != transition {
		sb.Recovery.Failures = 0
	}
	sb.State, sb.Recovery.RetryAt = transition, f.after(f.lease)
	f.claim.state, f.claim.until = transition, sb.Recovery.RetryAt
}

// arrive ends a transition.
func (f *facts) arrive(sb *Sandbox, stable State) {
	sb.State, f.claim.state = stable, ""
	sb.Recovery.resetAttempts()
}

// release hands work that has failed to whichever replica looks next.
func (f *facts) release(sb *Sandbox) {
	const maxDoublings = 5
	longest := min(tick<<min(max(sb.Recovery.Failures, 0), maxDoublings), maxBackoff)
	sb.Recovery.Failures++
	sb.Recovery.RetryAt, f.claim.state = f.after(time.Duration(f.backoff*float64(longest))), ""
}

func (f *facts) after(d time.Duration) time.Time { return f.now.Add(d).Truncate(time.Microsecond) }

// fail keeps the first error. Only a closed network, which is no failure of the
// caller's work, gives way to a later one.
func (f *facts) fail(err error) {
	if f.verdict == nil || errors.Is(f.verdict, errClosed) {
		f.verdict = err
	}
}

// failInBackground is fail for work that a request does only on the side.
func (f *facts) failInBackground(err error) {
	if f.background {
		f.fail(err)
	}
}

// errNeedsCeiling asks the caller of decide to read the ceiling, and to call again.
var errNeedsCeiling = errors.New("the ceiling has not been read")

// admit calls one of the Profile's Admit methods with the ceiling.
func (f *facts) admit(under func(ceiling network.Config) (network.Admission, error)) (network.Admission, error) {
	switch {
	case !f.hasCeiling:
		return under(network.Config{})
	case f.ceiling == nil:
		return network.Admission{}, errNeedsCeiling
	case f.ceiling.err != nil:
		return network.Admission{}, f.ceiling.err
	}
	admission, err := under(f.ceiling.config)
	if errors.Is(err, network.ErrInvalidCeiling) {
		err = ceilingError(err)
	}
	return admission, err
}
