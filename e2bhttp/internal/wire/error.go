package wire

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// ErrStale means that an If-Match header names an earlier version of the network.
var ErrStale = errors.New("the network has changed since it was read")

// Error is an error as a client sees it, in E2B's JSON format.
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

// IsRefusal reports whether the error says that the network itself is wrong, which
// only 400 and 422 do. A sandbox.Service withdraws a network that its Runtime
// refuses. It keeps one that meets any other status, such as a node's 429 or 404.
func (e *Error) IsRefusal() bool {
	return e.Status == http.StatusBadRequest || e.Status == http.StatusUnprocessableEntity
}

// Is reports whether Code is the one for target, which is ErrStale or a sentinel
// error of sandbox, secret or apikey.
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

// ForSentinel returns the response for the first sentinel error that err matches,
// or else a 500 without details.
func ForSentinel(err error) *Error {
	for _, m := range errorMappings {
		if errors.Is(err, m.sentinel) {
			return &Error{Status: m.status, Code: m.code, Message: m.message}
		}
	}
	return &Error{Status: 500, Code: "internal_server_error", Message: "internal error"}
}
