package e2bhttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// Error is an error as a client sees it, in E2B's JSON format. Return a pointer to
// one from a callback or a Runtime to choose the response yourself. Its fields are:
//
//	Status   int               // the HTTP status
//	Message  string            // for people; it may change
//	Code     string            // stable, such as "sandbox_not_found"
//	Problems []network.Problem // what is wrong with each field of the input
//
// With errors.Is, it matches the sentinel error to which [AsError] gives its Code.
//
// From a Runtime's ApplyNetwork, only the statuses 400 and 422 refuse the network.
// After any other, the network stays stored and is applied again.
type Error = wire.Error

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
		return invalidRequest(invalid)
	case errors.As(err, &full):
		return AsError(invalidf("", network.CodeLimit, "%v", full))
	case errors.As(err, &badKey):
		return AsError(invalidf(badKey.Field, network.CodeInvalid, "%s", badKey.Message))
	}
	return wire.ForSentinel(err)
}

func invalidRequest(invalid *network.ValidationError) *Error {
	apiErr := &Error{Status: http.StatusBadRequest, Code: "invalid_request", Message: invalid.Error(), Problems: invalid.Problems}
	if len(invalid.Problems) == 0 {
		return apiErr
	}
	switch code := invalid.Problems[0].Code; code {
	case network.CodeAboveCeiling:
		apiErr.Code = string(code)
	case network.CodeStillAllowed: // the body is fine, but the sandbox's lists are not what it assumes
		apiErr.Status, apiErr.Code = http.StatusConflict, string(code)
	}
	return apiErr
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
