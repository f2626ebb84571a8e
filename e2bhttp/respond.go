package e2bhttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
)

// respond runs serve, which writes a response only if it succeeds. If serve
// fails, respond writes the error and returns its status; otherwise it returns 0.
func respond(w http.ResponseWriter, r *http.Request, log *slog.Logger, serve func() error) int {
	err := recoverPanic(serve)
	if err == nil {
		return 0
	}
	apiErr := AsError(err)
	level := slog.LevelDebug
	disconnected := r.Context().Err() != nil && errors.Is(err, context.Canceled)
	if apiErr.Status >= http.StatusInternalServerError && !errors.As(err, new(unsupportedRouteError)) && !disconnected {
		level = slog.LevelError
	}
	// Log the error as text: slog's JSON handler would marshal a whole struct.
	cmp.Or(log, slog.Default()).Log(r.Context(), level, "request failed",
		"method", r.Method, "path", redactKey(r.URL.EscapedPath()), "status", apiErr.Status, "err", err.Error())
	WriteError(w, apiErr)
	return apiErr.Status
}

// redactKey keeps a key out of the log when a client sends it in place of its ID.
func redactKey(path string) string {
	if before, _, found := strings.Cut(path, keyPrefix); found {
		return before + keyPrefix + "..."
	}
	return path
}

// recoverPanic turns a callback's panic into an error response. A dropped
// connection could make the SDK send a create again.
func recoverPanic(serve func() error) (err error) {
	defer func() {
		switch cause := recover(); cause {
		case nil:
		case http.ErrAbortHandler:
			panic(cause)
		default:
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return serve()
}

func wrongMethod(w http.ResponseWriter, r *http.Request, allowed string) error {
	w.Header().Set("Allow", allowed)
	return &Error{
		Status: http.StatusMethodNotAllowed, Code: "method_not_allowed",
		Message: fmt.Sprintf("the method %s is not allowed on this path; use %s", quote.Short(r.Method), allowed),
	}
}
