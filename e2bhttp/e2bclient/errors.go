package e2bclient

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

// Error is an error response. It is the same type as e2bhttp.Error. Its fields are:
//
//	Status   int               // the HTTP status
//	Message  string            // for people; it may change
//	Code     string            // stable, such as "sandbox_not_found"; empty in most of E2B's errors
//	Problems []network.Problem // what is wrong with each field of the request
type Error = wire.Error

// ErrStale means that the network changed after it was read. It is the same error
// as e2bhttp.ErrStale.
var ErrStale = wire.ErrStale

// UnreadableError ends a list from which the server omitted sandboxes, because it
// cannot read their records. It matches sandbox.ErrUnreadable.
type UnreadableError struct {
	Count int
	// IDs are those that the server named, which may be fewer than Count. Kill
	// removes a sandbox whose record is damaged.
	IDs []string
}

// Error says how many sandboxes are missing.
func (e *UnreadableError) Error() string {
	return fmt.Sprintf("the list is incomplete: the server cannot read %d of its records, among them %s", e.Count, quote.Short(strings.Join(e.IDs, ", ")))
}

// Unwrap returns sandbox.ErrUnreadable.
func (e *UnreadableError) Unwrap() error { return sandbox.ErrUnreadable }

func (e *UnreadableError) add(page http.Header) {
	count, _ := strconv.Atoi(page.Get(wire.UnreadableCountHeader))
	e.Count += max(count, 0)
	for escaped := range strings.SplitSeq(page.Get(wire.UnreadableIDsHeader), ",") {
		if id, _ := url.QueryUnescape(escaped); id != "" {
			e.IDs = append(e.IDs, id)
		}
	}
}

// uncodedError is an error response without an error_code, like most of E2B's. It
// matches the sentinel errors that its status usually means.
type uncodedError struct{ apiErr *Error }

func (u uncodedError) Error() string { return u.apiErr.Error() }
func (u uncodedError) Unwrap() error { return u.apiErr }

func (u uncodedError) Is(target error) bool {
	return slices.Contains(map[int][]error{
		http.StatusUnauthorized:       {apikey.ErrInvalid},
		http.StatusForbidden:          {apikey.ErrForbidden},
		http.StatusNotFound:           {sandbox.ErrNotFound, apikey.ErrNotFound, secret.ErrNotFound},
		http.StatusConflict:           {sandbox.ErrConflict, secret.ErrExists},
		http.StatusPreconditionFailed: {ErrStale},
		http.StatusNotImplemented:     {errors.ErrUnsupported},
		http.StatusServiceUnavailable: {sandbox.ErrUnavailable, apikey.ErrUnavailable, secret.ErrUnavailable},
	}[u.apiErr.Status], target)
}

func (c *Client) responseError(response *http.Response, body []byte) error {
	apiErr := c.parseError(response, body)
	if apiErr.Code == "" {
		return uncodedError{apiErr}
	}
	return apiErr
}

// parseError reads as much as it can, because a proxy's error is not E2B's JSON.
func (c *Client) parseError(response *http.Response, body []byte) *Error {
	var apiErr Error
	hideKey := strings.NewReplacer(c.key.Reveal(), "[redacted]").Replace // some servers quote an invalid key
	_ = json.Unmarshal(body, &apiErr)
	apiErr.Status = response.StatusCode
	if apiErr.Message = hideKey(apiErr.Message); apiErr.Message != "" {
		return &apiErr
	}
	apiErr.Message = cmp.Or(http.StatusText(apiErr.Status), "error")
	if to, err := response.Location(); err == nil && apiErr.Status/100 == 3 {
		apiErr.Message += fmt.Sprintf(": not following a redirect to %s; if that is the API, set its URL", quote.Short(hideKey(to.Scheme+"://"+to.Host+to.Path)))
	} else if text := strings.TrimSpace(hideKey(string(body))); text != "" && !isHTML(response.Header) {
		apiErr.Message += ": " + quote.Short(text)
	}
	return &apiErr
}
