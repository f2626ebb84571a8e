package e2bclient

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/quote"
)

const (
	// A 1 MiB request may come back six times as long, with every byte escaped.
	maxResponseBytes = 16 << 20
	maxErrorBytes    = 64 << 10
)

// call is one operation, including all its attempts.
type call struct {
	method, path string
	header       http.Header
	body         []byte
	// notIdempotent is set if executing the request twice would do harm.
	notIdempotent bool
	// readStream, if set, reads a successful response in place of responseBody.
	readStream func(*http.Response) error
	// err reports invalid input from the caller. If it is set, nothing is sent.
	err error

	// uncertain is the error of an earlier attempt that the server may have executed.
	uncertain      error
	responseHeader http.Header
	responseBody   []byte
}

func newCall(method, path string) *call {
	return &call{method: method, path: path, header: http.Header{}}
}

// callOn returns a call whose path is before, an ID and after.
func callOn(method, before, id, after string) *call {
	id = strings.TrimSpace(id)
	x := newCall(method, before+url.PathEscape(id)+after)
	if strings.Trim(id, ".") == "" { // it would name another route
		x.err = fmt.Errorf("the ID is %s; give one that the server returned", quote.Short(id))
	}
	return x
}

func withBody[T any](x *call, body T, invalid error) *call {
	var text bytes.Buffer
	err := wire.Encode(&text, body)
	x.body = bytes.TrimSuffix(text.Bytes(), []byte("\n"))
	x.err = cmp.Or(x.err, invalid, err)
	x.header.Set("Content-Type", "application/json")
	return x
}

func (x *call) failed(err error) error {
	path, _, _ := strings.Cut(x.path, "?")
	return fmt.Errorf("e2bclient: %s %s: %w", x.method, path, err)
}

// fetch makes a call and decodes the response, which must satisfy complete.
func fetch[T any](ctx context.Context, c *Client, x *call, complete func(T) bool) (T, error) {
	var result, none T
	if err := c.do(ctx, x); err != nil {
		return none, err
	}
	var mistyped *json.UnmarshalTypeError
	switch err := json.Unmarshal(x.responseBody, &result); { // other errors may quote a token
	case errors.As(err, &mistyped) && mistyped.Field != "":
		return none, x.failed(fmt.Errorf("the response's field %s has the wrong type", mistyped.Field))
	case err != nil, !complete(result):
		return none, x.failed(errors.New("the response is not the JSON of E2B's API; check the API's URL"))
	}
	return result, nil
}

// attempt sends x once. For an error response, it also returns the header.
func (c *Client) attempt(ctx context.Context, x *call) (http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, x.method, c.url+x.path, bytes.NewReader(x.body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"X-Api-Key": {c.key.Reveal()}, "Accept": {"application/json"}, "User-Agent": {"e2bnet-go"}}
	maps.Copy(request.Header, x.header)
	client := c.http
	if x.readStream != nil {
		client.Timeout = 0
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, incompleteError{err}
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the status is enough
		return response.Header, c.responseError(response, body)
	}
	if x.responseHeader = response.Header; x.readStream != nil {
		return nil, x.readStream(response)
	}
	switch x.responseBody, err = io.ReadAll(io.LimitReader(response.Body, maxResponseBytes+1)); {
	case err != nil:
		return nil, incompleteError{fmt.Errorf("read the response: %w", err)}
	case len(x.responseBody) > maxResponseBytes:
		return nil, fmt.Errorf("the response has more than %d bytes", maxResponseBytes)
	case len(x.responseBody) > 0 && isHTML(response.Header): // a login page returns 200 for any request
		return nil, errors.New("the response is a web page; check the API's URL")
	}
	return nil, nil
}

func isHTML(header http.Header) bool {
	mediaType, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	return mediaType == "text/html"
}

// seconds rounds a timeout up. A bare 300 means nanoseconds, which is surely a mistake.
func seconds(timeout time.Duration) (int32, error) {
	const maxSeconds = 1<<31 - 1
	if timeout != 0 && timeout < time.Second || timeout > maxSeconds*time.Second {
		return 0, fmt.Errorf("the timeout is %v; give from one to %d seconds, such as 5*time.Minute", timeout, maxSeconds)
	}
	return int32((timeout + time.Second - 1) / time.Second), nil
}
