package egress

import (
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// reportLookup records a query. origin is the allowed name that led to the query's
// name, if that is only a CNAME target.
func (f *flow) reportLookup(e Event, origin string, began time.Time) {
	switch log, d := f.sandbox.log, e.Destination; {
	case e.Failure != "":
		if origin != "" {
			d.Host = origin // a failed row has no room for both names
		}
		log.RecordFailure(d, e.Failure, e.Decision.Entry)
	case e.Decision.Allowed && origin != "":
		log.Record(d, network.Decision{Allowed: true, Reason: connlog.ReasonCNAME, Entry: origin})
	default:
		log.Record(d, e.Decision)
	}
	f.gateway.emit(e, began)
}

// failure says why a lookup gave the guest no result, or returns "".
func (r upstreamResponse) failure() network.Reason {
	switch {
	case r.err != nil:
		return failureReason(r.err)
	case r.has(dnsmessage.RCodeSuccess):
		return ""
	case r.has(dnsmessage.RCodeNameError):
		return connlog.ReasonNoSuchName
	case r.has(dnsmessage.RCodeRefused):
		return connlog.ReasonRefused
	}
	return connlog.ReasonUnreachable
}
