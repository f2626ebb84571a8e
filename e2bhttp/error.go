package e2bhttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/internal/wire"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// Error is an error as a client sees it, in E2B's JSON format. Return one from a
// callback or a Runtime to choose the response yourself.
type Error struct {
	// Status is the HTTP status. The SDKs read it from the body too.
	Status  int    `json:"code"`
	Message string `json:"message"`
	// Code, such as "sandbox_not_found", is stable. Message may change.
	Code string `json:"error_code,omitzero"`
	// Problems lists what is wrong with each field of the input.
	Problems []network.Problem `json:"problems,omitzero"`
}

// Error returns the status and the message.
func (e *Error) Error() string { return fmt.Sprintf("%d: %s", e.Status, e.Message) }

// IsRefusal reports whether the error blames the request. A sandbox.Service undoes
// a network that its Runtime refuses this way.
func (e *Error) IsRefusal() bool { return e.Status >= 400 && e.Status < 500 }

// Is reports whether Code is the one that [AsError] gives to target, a sentinel
// error of this package, of sandbox, of secret or of apikey.
func (e *Error) Is(target error) bool {
	return slices.ContainsFunc(errorMappings, func(m errorMapping) bool { return m.sentinel == target && m.code == e.Code })
}

// errorMapping is the response for a sentinel error. The message is fixed,
// because the text that wraps the sentinel may come from a backend.
type errorMapping struct {
	sentinel      error
	status        int
	code, message string
}

const (
	messageBadKey      = "the API key is not valid, or has expired; send a current one in the X-API-Key header"
	messageUnavailable = "the service cannot reach its records; try again shortly"
)

// The first match wins, so an error from a Runtime is never reported as one of
// the errors listed after ErrRuntime.
var errorMappings = []errorMapping{
	{sandbox.ErrNotApplied, 500, "network_not_applied", "the network is stored but not yet enforced; repeat the request, or wait for the platform to apply it"},
	{apikey.ErrRevoked, 401, "api_key_deleted", "the API key has been deleted, or has expired; use another"},
	{sandbox.ErrUnavailable, 503, "unavailable", messageUnavailable},
	{sandbox.ErrRuntime, 500, "runtime_failed", "the operation failed on the sandbox; the platform's log has the cause"},
	{sandbox.ErrUnreadable, 500, "record_unreadable", "the sandbox's record cannot be read; the platform's log has the cause"},
	{apikey.ErrUnreadable, 500, "api_key_unreadable", "the API key's record cannot be read; delete the key with another of the team's keys, and create a new one"},
	{apikey.ErrInvalid, 401, "api_key_invalid", messageBadKey},
	{apikey.ErrInvalid, 401, "api_key_deleted", messageBadKey}, // for Is: a deleted key is an invalid one
	{apikey.ErrForbidden, 403, "forbidden", "a key may manage only its own team's keys, and no key may rename or delete the admin key"},
	{apikey.ErrUnavailable, 503, "unavailable", messageUnavailable},
	{secret.ErrUnavailable, 503, "unavailable", messageUnavailable},
	{secret.ErrUnreadable, 500, "secret_unreadable", "the secret's record cannot be read; delete the secret, and create it again"},
	{secret.ErrNotFound, 404, "secret_not_found", "the secret does not exist in your team; check its name or ID"},
	{secret.ErrExists, 409, "secret_exists", "a secret with this name already exists; update it, or choose another name"},
	{secret.ErrLimit, 409, "secret_limit_reached", "the team has too many secrets; delete one first"},
	{secret.ErrConflict, 409, "conflict", "another request is changing the secret; try again"},
	{sandbox.ErrNotFound, 404, "sandbox_not_found", "the sandbox does not exist, or is not yours; check its ID"},
	{apikey.ErrNotFound, 404, "api_key_not_found", "the API key does not exist; check its ID"},
	{ErrStale, 412, "stale", "the network has changed since the ETag in If-Match; read the sandbox again"},
	{sandbox.ErrNotRunning, 409, "sandbox_not_running", "the sandbox is paused; connect to it to resume it"},
	{sandbox.ErrNotPaused, 409, "sandbox_not_paused", "the sandbox is already running"},
	{sandbox.ErrExists, 409, "sandbox_exists", "a sandbox with this ID already exists"},
	{sandbox.ErrConflict, 409, "conflict", "another request is changing the sandbox; try again"},
	{errors.ErrUnsupported, 501, "unsupported", "this platform does not support this operation"},
}

// AsError converts err to the Error that a client should receive, or returns nil
// for nil. It recognizes *Error, *network.ValidationError and the errors of
// sandbox, secret and apikey, even when they are wrapped. Any other error becomes a
// 500 without details, so log err if Status is 500 or more.
func AsError(err error) *Error {
	var (
		own     *Error
		invalid *network.ValidationError
		full    *apikey.LimitError
		badKey  *apikey.SpecError
	)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sandbox.ErrNotApplied): // the record has changed, whatever error the Runtime returned
	case errors.As(err, &own) && own.Status >= http.StatusBadRequest && own.Status < 600:
		apiErr := *own
		apiErr.Message = cmp.Or(apiErr.Message, http.StatusText(apiErr.Status), "error")
		return &apiErr
	case errors.As(err, &invalid):
		code := "invalid_request"
		if len(invalid.Problems) > 0 && invalid.Problems[0].Code == network.CodeAboveCeiling {
			code = string(network.CodeAboveCeiling)
		}
		return &Error{Status: http.StatusBadRequest, Code: code, Message: invalid.Error(), Problems: invalid.Problems}
	case errors.As(err, &full):
		return AsError(invalidf("", network.CodeLimit, "%v", full))
	case errors.As(err, &badKey):
		return AsError(invalidf(badKey.Field, network.CodeInvalid, "%s", badKey.Message))
	}
	for _, m := range errorMappings {
		if errors.Is(err, m.sentinel) {
			return &Error{Status: m.status, Code: m.code, Message: m.message}
		}
	}
	return &Error{Status: http.StatusInternalServerError, Code: "internal_server_error", Message: "internal error"}
}

// WriteError responds with [AsError] of err, which must not be nil. Newer SDKs
// retry a request that gets 429, 502, 503 or 504. If a retry could create a second
// sandbox, first set the header "Should-Retry: false".
func WriteError(w http.ResponseWriter, err error) {
	apiErr := AsError(err)
	writeJSONHeader(w, apiErr.Status)
	_ = wire.Encode(w, apiErr) // it fails only if the client has disconnected
}

func invalidf(field string, code network.Code, format string, args ...any) error {
	return &network.ValidationError{Problems: []network.Problem{{Field: field, Code: code, Message: fmt.Sprintf(format, args...)}}}
}
