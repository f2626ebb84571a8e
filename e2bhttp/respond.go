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

// respond runs serve, which writes only if it succeeds, and answers its error.
// It returns that answer's status, or zero.
func respond(w http.ResponseWriter, r *http.Request, log *slog.Logger, serve func() error) int {
	err := recovering(serve)
	if err == nil {
		return 0
	}
	told := AsError(err)
	level := slog.LevelDebug
	hungUp := r.Context().Err() != nil && errors.Is(err, context.Canceled)
	if told.Status >= http.StatusInternalServerError && !hungUp {
		level = slog.LevelError
	}
	// The error goes as text: slog's JSON handler would marshal a struct whole.
	cmp.Or(log, slog.Default()).Log(r.Context(), level, "request failed",
		"method", r.Method, "path", withoutKeys(r.URL.EscapedPath()), "status", told.Status, "err", err.Error())
	WriteError(w, told)
	return told.Status
}

// withoutKeys is for those who put a key where its ID belongs.
func withoutKeys(path string) string {
	if before, _, found := strings.Cut(path, keyPrefix); found {
		return before + keyPrefix + "..."
	}
	return path
}

// recovering turns a callback's panic into an answer. A dropped connection
// would invite the SDK to send a create again.
func recovering(serve func() error) (err error) {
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
		Message: fmt.Sprintf("the method %s does not fit this path; use %s", quote.Short(r.Method), allowed),
	}
}
