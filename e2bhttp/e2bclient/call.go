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

	"github.com/e2bnet/e2bnet/internal/quote"
)

const (
	// A 1 MiB request may come back six times as long, with every byte escaped.
	maxAnswerBytes = 16 << 20
	maxErrorBytes  = 64 << 10
)

// call is one operation, over all its attempts.
type call struct {
	method, path string
	header       http.Header
	body         []byte
	// once says that carrying it out twice would do harm.
	once bool
	// err is a fault in the caller's input: nothing is sent.
	err error

	// doubt is the error of an earlier attempt that may have been carried out.
	doubt        error
	answerHeader http.Header
	answer       []byte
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
	var err error
	x.body, err = json.Marshal(body)
	x.err = cmp.Or(x.err, invalid, err)
	x.header.Set("Content-Type", "application/json")
	return x
}

func (x *call) failed(err error) error {
	path, _, _ := strings.Cut(x.path, "?")
	return fmt.Errorf("e2bclient: %s %s: %w", x.method, path, err)
}

// fetch makes a call and decodes its answer, which must be complete.
func fetch[T any](ctx context.Context, c *Client, x *call, complete func(T) bool) (T, error) {
	var answer, none T
	if err := c.do(ctx, x); err != nil {
		return none, err
	}
	var mistyped *json.UnmarshalTypeError
	switch err := json.Unmarshal(x.answer, &answer); { // other errors may quote a token
	case errors.As(err, &mistyped) && mistyped.Field != "":
		return none, x.failed(fmt.Errorf("the answer's field %s has the wrong type", mistyped.Field))
	case err != nil, !complete(answer):
		return none, x.failed(errors.New("the answer is not the JSON of E2B's API; check the API's URL"))
	}
	return answer, nil
}

// attempt sends x once. It returns the header of a refusal too.
func (c *Client) attempt(ctx context.Context, x *call) (http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, x.method, c.url+x.path, bytes.NewReader(x.body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"X-Api-Key": {c.key.Reveal()}, "Accept": {"application/json"}, "User-Agent": {"e2bnet-go"}}
	maps.Copy(request.Header, x.header)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, lostError{err}
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the status says enough
		return response.Header, c.refusal(response, body)
	}
	x.answerHeader = response.Header
	switch x.answer, err = io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes+1)); {
	case err != nil:
		return nil, lostError{fmt.Errorf("read the answer: %w", err)}
	case len(x.answer) > maxAnswerBytes:
		return nil, fmt.Errorf("the answer has more than %d bytes", maxAnswerBytes)
	case len(x.answer) > 0 && isHTML(response.Header): // a login page says 200 to anything
		return nil, errors.New("the answer is a web page; check the API's URL")
	}
	return nil, nil
}

func isHTML(header http.Header) bool {
	mediaType, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	return mediaType == "text/html"
}

// seconds rounds a timeout up. A bare 300 is nanoseconds, and surely a slip.
func seconds(timeout time.Duration) (int32, error) {
	const most = 1<<31 - 1
	if timeout != 0 && timeout < time.Second || timeout > most*time.Second {
		return 0, fmt.Errorf("the timeout is %v; give from one to %d seconds, such as 5*time.Minute", timeout, most)
	}
	return int32((timeout + time.Second - 1) / time.Second), nil
}
