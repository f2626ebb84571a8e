// Package metrics exports the library's callbacks to Prometheus. Copy it, and
// change it to fit your platform.
//
// Every label has a small, fixed set of values. No tenant chooses one, so no
// tenant can create series or read another's names from a shared dashboard.
package metrics

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
	"github.com/e2bnet/e2bnet/sandbox"
)

// Metrics has one method for each callback.
type Metrics struct {
	responses, operations, events, connects *prometheus.HistogramVec
	decisions                               *prometheus.CounterVec
}

// New registers the metrics.
func New(registry prometheus.Registerer) *Metrics {
	with := promauto.With(registry)
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 4, 9)}, labels)
	}
	return &Metrics{
		responses:  histogram("e2bnet_api_request_seconds", "API requests.", "route", "status"),
		operations: histogram("e2bnet_sandbox_operation_seconds", "Changes to sandboxes.", "action", "cause", "failed"),
		events:     histogram("e2bnet_sandbox_event_seconds", "Conflicts, failed applies and background work.", "kind"),
		connects:   histogram("e2bnet_egress_connect_seconds", "The gateway's time to connect, or to forward a query.", "protocol", "outcome"),
		decisions: with.NewCounterVec(prometheus.CounterOpts{Name: "e2bnet_egress_decisions_total", Help: "The gateway's decisions."},
			[]string{"protocol", "outcome", "reason"}),
	}
}

// OnResponse is for e2bhttp.Options.OnResponse. It ignores the request, whose
// method and path the client chooses. The route is a pattern, and has no ID.
func (m *Metrics) OnResponse(_ *http.Request, route string, status int, elapsed time.Duration) {
	m.responses.WithLabelValues(cmp.Or(route, "none"), strconv.Itoa(status)).Observe(elapsed.Seconds())
}

// OnAudit is for sandbox.Options.OnAudit.
func (m *Metrics) OnAudit(_ context.Context, e sandbox.AuditEvent) {
	m.operations.WithLabelValues(string(e.Action), string(e.Cause), strconv.FormatBool(e.Failed)).Observe(e.Duration.Seconds())
}

// OnEvent is for sandbox.Options.OnEvent.
func (m *Metrics) OnEvent(_ context.Context, e sandbox.Event) {
	m.events.WithLabelValues(string(e.Kind)).Observe(e.Duration.Seconds())
}

// OnDecision is for egress.Options.OnDecision. It leaves out
// the host, address, port, method and entry, all of which a tenant chooses.
func (m *Metrics) OnDecision(e egress.Event) {
	protocol, outcome := string(cmp.Or(e.Destination.Protocol, network.ProtocolTCP)), connlog.Allowed
	if e.Failure != "" {
		outcome = connlog.Failed
	} else if !e.Decision.Allowed {
		outcome = connlog.Denied
	}
	m.decisions.WithLabelValues(protocol, string(outcome), string(cmp.Or(e.Failure, e.Decision.Reason))).Inc()
	if e.Duration > 0 {
		m.connects.WithLabelValues(protocol, string(outcome)).Observe(e.Duration.Seconds())
	}
}
