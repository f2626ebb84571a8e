// Package tracing makes OpenTelemetry spans from the library's callbacks. Copy it,
// and change it to fit your platform.
package tracing

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/e2bnet/e2bnet/sandbox"
)

// Spans has a middleware, and one method for each callback.
type Spans struct{ Tracer trace.Tracer }

// Middleware starts a span for each request, and the Service passes it on to the
// Store and the Runtime. It ignores the traceparent header, with which a tenant
// could force sampling or join another's trace.
func (s Spans) Middleware(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, span := s.Tracer.Start(r.Context(), "HTTP", trace.WithSpanKind(trace.SpanKindServer))
		defer span.End()
		api.ServeHTTP(w, r.WithContext(ctx))
	})
}

// OnResponse is for e2bhttp.Options.OnResponse. It names the request's span.
func (Spans) OnResponse(r *http.Request, route string, status int, _ time.Duration) {
	span := trace.SpanFromContext(r.Context())
	if route != "" {
		span.SetName(route)
	}
	span.SetAttributes(attribute.Int("http.response.status_code", status))
	if status >= http.StatusInternalServerError {
		span.SetStatus(codes.Error, "")
	}
}

// OnAudit is for sandbox.Options.OnAudit.
func (s Spans) OnAudit(ctx context.Context, e sandbox.AuditEvent) {
	s.record(ctx, "sandbox "+string(e.Action), e.SandboxID, e.Time, e.Duration, e.Failed)
}

// OnEvent is for sandbox.Options.OnEvent.
func (s Spans) OnEvent(ctx context.Context, e sandbox.Event) {
	s.record(ctx, "sandbox "+string(e.Kind), e.SandboxID, time.Now().Add(-e.Duration), e.Duration, e.Err != nil)
}

// record makes the span of work that has already ended.
func (s Spans) record(ctx context.Context, name, sandboxID string, start time.Time, took time.Duration, failed bool) {
	_, span := s.Tracer.Start(ctx, name, trace.WithTimestamp(start), trace.WithAttributes(attribute.String("sandbox.id", sandboxID)))
	if failed {
		span.SetStatus(codes.Error, "")
	}
	span.End(trace.WithTimestamp(start.Add(took)))
}
