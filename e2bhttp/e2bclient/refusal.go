package e2bclient

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/sandbox"
)

// uncoded is a refusal with no error_code, as most of E2B's are. It stands for
// the sentinel errors that its status usually means.
type uncoded struct{ refusal *e2bhttp.Error }

func (u uncoded) Error() string { return u.refusal.Error() }
func (u uncoded) Unwrap() error { return u.refusal }

func (u uncoded) Is(target error) bool {
	return slices.Contains(map[int][]error{
		http.StatusUnauthorized:       {apikey.ErrInvalid},
		http.StatusForbidden:          {apikey.ErrForbidden},
		http.StatusNotFound:           {sandbox.ErrNotFound, apikey.ErrNotFound},
		http.StatusConflict:           {sandbox.ErrConflict},
		http.StatusPreconditionFailed: {e2bhttp.ErrStale},
		http.StatusNotImplemented:     {errors.ErrUnsupported},
		http.StatusServiceUnavailable: {sandbox.ErrUnavailable, apikey.ErrUnavailable},
	}[u.refusal.Status], target)
}

func (c *Client) refusal(response *http.Response, body []byte) error {
	refusal := c.readRefusal(response, body)
	if refusal.Code == "" {
		return uncoded{refusal}
	}
	return refusal
}

// readRefusal reads what it can: a proxy's error is not E2B's JSON.
func (c *Client) readRefusal(response *http.Response, body []byte) *e2bhttp.Error {
	var refusal e2bhttp.Error
	hideKey := strings.NewReplacer(c.key.Reveal(), "[redacted]").Replace // some servers quote a bad one
	_ = json.Unmarshal(body, &refusal)
	refusal.Status = response.StatusCode
	if refusal.Message = hideKey(refusal.Message); refusal.Message != "" {
		return &refusal
	}
	refusal.Message = cmp.Or(http.StatusText(refusal.Status), "error")
	if to, err := response.Location(); err == nil && refusal.Status/100 == 3 {
		refusal.Message += fmt.Sprintf(": not following a redirect to %s; if that is the API, set its URL", quote.Short(hideKey(to.Scheme+"://"+to.Host+to.Path)))
	} else if text := strings.TrimSpace(hideKey(string(body))); text != "" && !isHTML(response.Header) {
		refusal.Message += ": " + quote.Short(text)
	}
	return &refusal
}
