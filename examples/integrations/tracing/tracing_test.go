package tracing_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/examples/integrations/tracing"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestAFailedUpdateIsOneTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := tracetest.NewSpanRecorder()
		spans := tracing.Spans{Tracer: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("e2bnet")}
		var inRuntime trace.SpanContext
		runtime := &sandboxtest.Runtime{Before: func(ctx context.Context, call sandboxtest.Call, _ sandbox.Sandbox) error {
			if call != sandboxtest.CallApplyNetwork {
				return nil
			}
			inRuntime = trace.SpanContextFromContext(ctx)
			time.Sleep(2 * time.Second)
			return errors.New("the node is down")
		}}
		sandboxes, err := sandbox.NewService(sandbox.Options{Store: sandbox.NewMemoryStore(), Runtime: runtime, OnEvent: spans.OnEvent, OnAudit: spans.OnAudit})
		require.NoError(t, err)
		api, err := e2bhttp.NewHandler(e2bhttp.Options{
			Sandboxes: sandboxes, TokenKey: network.NewSecret(apikey.NewToken()), Logger: slog.New(slog.DiscardHandler), OnResponse: spans.OnResponse,
			Authenticate: func(*http.Request) (e2bhttp.Caller, error) { return e2bhttp.Caller{Owner: "research"}, nil },
		})
		require.NoError(t, err)
		sb, err := sandboxes.Create(t.Context(), sandbox.Spec{Owner: "research", TemplateID: "base", Timeout: time.Hour})
		require.NoError(t, err)
		recorder.Reset()

		spans.Middleware(api).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPut, "/sandboxes/"+sb.ID+"/network", strings.NewReader("{}")))

		var got []string
		for _, span := range recorder.Ended() {
			assert.Equal(t, inRuntime.TraceID(), span.SpanContext().TraceID())
			got = append(got, fmt.Sprint(span.Name(), ", ", span.EndTime().Sub(span.StartTime()), ", ", span.Status().Code, ", child: ", span.Parent().IsValid()))
		}
		assert.Equal(t, []string{
			"sandbox apply_failed, 2s, Error, child: true",
			"sandbox network, 2s, Error, child: true",
			"PUT /sandboxes/{sandboxID}/network, 2s, Error, child: false",
		}, got)
	})
}
