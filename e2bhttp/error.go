package e2bhttp

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// Error is an error as a client sees it, and its JSON is E2B's. Return one from
// a callback or a Runtime to choose the answer yourself.
type Error struct {
	// Status is the HTTP status. The SDKs read it from the body too.
	Status  int    `json:"code"`
	Message string `json:"message"`
	// Code, such as "sandbox_not_found", is stable where Message is not.
	Code string `json:"error_code,omitzero"`
	// Problems are what is wrong with the input, field by field.
	Problems []network.Problem `json:"problems,omitzero"`
}

// Error returns the status and the message.
func (e *Error) Error() string { return fmt.Sprintf("%d: %s", e.Status, e.Message) }

// Is reports whether Code is the one that [AsError] gives to target, a sentinel
// error of this package, of sandbox or of apikey.
func (e *Error) Is(target error) bool {
	return slices.ContainsFunc(answers, func(a answer) bool { return a.sentinel == target && a.code == e.Code })
}

// answer is how a sentinel error reaches a client. The message is fixed,
// because the text around the sentinel may be a backend's.
type answer struct {
	sentinel      error
	status        int
	code, message string
}

const (
	messageBadKey      = "the API key is not valid; send a current one in the X-API-Key header"
	messageUnavailable = "the service cannot reach its records; try again shortly"
)

// The first that matches is used, so a Runtime's error stands for none of those
// after ErrRuntime.
var answers = []answer{
	{sandbox.ErrNotApplied, 500, "network_not_applied", "the network is stored but not yet in force; repeat the request, or wait for the platform to apply it"},
	{apikey.ErrRevoked, 401, "api_key_deleted", "the API key has been deleted; use another"},
	{sandbox.ErrUnavailable, 503, "unavailable", messageUnavailable},
	{sandbox.ErrRuntime, 500, "runtime_failed", "the platform could not do that to the sandbox; its log says why"},
	{sandbox.ErrUnreadable, 500, "record_unreadable", "the sandbox's record cannot be read; the platform's log says why"},
	{apikey.ErrInvalid, 401, "api_key_invalid", messageBadKey},
	{apikey.ErrInvalid, 401, "api_key_deleted", messageBadKey}, // for Is: a deleted key is an invalid one
	{apikey.ErrForbidden, 403, "forbidden", "a key may manage only its own team's keys, and none may delete the admin key"},
	{apikey.ErrUnavailable, 503, "unavailable", messageUnavailable},
	{sandbox.ErrNotFound, 404, "sandbox_not_found", "the sandbox does not exist, or is not yours; check its ID"},
	{apikey.ErrNotFound, 404, "api_key_not_found", "the API key does not exist; check its ID"},
	{ErrStale, 412, "stale", "the network has changed since the ETag in If-Match; read the sandbox again"},
	{sandbox.ErrNotRunning, 409, "sandbox_not_running", "the sandbox is paused; connect to it to resume it"},
	{sandbox.ErrNotPaused, 409, "sandbox_not_paused", "the sandbox is running already"},
	{sandbox.ErrExists, 409, "sandbox_exists", "a sandbox with this ID exists already"},
	{sandbox.ErrConflict, 409, "conflict", "others are changing the sandbox; try again"},
	{errors.ErrUnsupported, 501, "unsupported", "this platform does not support that"},
}

// AsError returns what a client should be told of err, or nil for nil. It knows
// *Error, *network.ValidationError and the sentinel errors of sandbox and
// apikey, however they are wrapped. Any other error is a 500 that tells nothing
// of it, so log err if Status is 500 or more.
func AsError(err error) *Error {
	var (
		own     *Error
		invalid *network.ValidationError
	)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sandbox.ErrNotApplied): // whatever the Runtime said, the record has changed
	case errors.As(err, &own) && own.Status >= http.StatusBadRequest && own.Status < 600:
		told := *own
		told.Message = cmp.Or(told.Message, http.StatusText(told.Status), "error")
		return &told
	case errors.As(err, &invalid):
		return &Error{Status: http.StatusBadRequest, Code: "invalid_request", Message: invalid.Error(), Problems: invalid.Problems}
	}
	for _, a := range answers {
		if errors.Is(err, a.sentinel) {
			return &Error{Status: a.status, Code: a.code, Message: a.message}
		}
	}
	return &Error{Status: http.StatusInternalServerError, Code: "internal_server_error", Message: "internal error"}
}

// WriteError answers with [AsError] of err, which must not be nil. Newer SDKs
// repeat a request that gets 429, 502, 503 or 504: if that could create a second
// sandbox, first set the header "Should-Retry: false".
func WriteError(w http.ResponseWriter, err error) {
	told := AsError(err)
	_ = writeJSON(w, told.Status, told) // an Error always encodes
}

// writeJSON writes nothing if body cannot be encoded.
func writeJSON[T any](w http.ResponseWriter, status int, body T) error {
	text, err := json.Marshal(body)
	if err != nil {
		return fmt.Errorf("encode the answer: %w", err)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store") // answers hold tokens and header values
	w.WriteHeader(status)
	_, _ = w.Write(append(text, '\n')) // it fails only if the client has gone
	return nil
}

func invalidf(field string, code network.Code, format string, args ...any) error {
	return &network.ValidationError{Problems: []network.Problem{{Field: field, Code: code, Message: fmt.Sprintf(format, args...)}}}
}
