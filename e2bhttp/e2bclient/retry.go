package e2bclient

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	minBackoff = 250 * time.Millisecond
	maxBackoff = 8 * time.Second
	// If the server asks for a longer wait, the error goes to the caller instead.
	maxRetryAfter = time.Minute
)

// incompleteError means that an attempt did not get a complete response.
type incompleteError struct{ error }

func (e incompleteError) Unwrap() error { return e.error }

// do makes a call, and retries it when that is safe.
func (c *Client) do(ctx context.Context, x *call) error {
	if x.err != nil {
		return x.failed(x.err)
	}
	for retries := 0; ; retries++ {
		header, err := c.attempt(ctx, x)
		if err == nil {
			return nil
		}
		temporary, mayHaveRun := classify(err)
		again := temporary && (!mayHaveRun || !x.notIdempotent)
		if verdict := strings.TrimSpace(header.Get("Should-Retry")); verdict != "" {
			again = strings.EqualFold(verdict, "true")
		}
		pause, asked := retryAfter(header.Get("Retry-After"))
		if !asked {
			pause = backoff(minBackoff, maxBackoff, retries)
		}
		deadline, limited := ctx.Deadline()
		if !again || retries >= c.retries || pause > maxRetryAfter || limited && time.Until(deadline) < pause {
			return x.failed(err)
		}
		if mayHaveRun {
			x.uncertain = err
		}
		if ended := sleep(ctx, pause); ended != nil {
			return x.failed(fmt.Errorf("%w, after %w", ended, err))
		}
	}
}

// classify reports whether a failure is temporary, and whether the server may
// still have executed the request.
func classify(err error) (temporary, mayHaveRun bool) {
	var (
		apiErr *Error
		op     *net.OpError
	)
	switch {
	case errors.As(err, &apiErr):
		switch apiErr.Status {
		case http.StatusTooManyRequests:
			return true, false
		case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			return true, true
		}
		return false, apiErr.Status >= http.StatusInternalServerError
	case errors.As(err, &op) && op.Op == "dial":
		return true, false
	}
	return errors.As(err, new(incompleteError)), true
}

// retryAfter reads whole seconds or a date.
func retryAfter(value string) (time.Duration, bool) {
	value = strings.TrimSpace(value)
	if n, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(n) * time.Second, true
	}
	at, err := http.ParseTime(value)
	return max(time.Until(at), 0), err == nil
}

// backoff doubles with each retry, minus random jitter of up to half.
func backoff(first, longest time.Duration, retries int) time.Duration {
	pause := min(first<<min(retries, 16), longest)
	return pause - rand.N(pause/2)
}

func sleep(ctx context.Context, pause time.Duration) error {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// remove treats a 404 as success if an earlier attempt may have deleted the resource.
func (c *Client) remove(ctx context.Context, x *call) error {
	err := c.do(ctx, x)
	if x.uncertain != nil && hasStatus(err, http.StatusNotFound) {
		return nil
	}
	return err
}

func hasStatus(err error, status int) bool {
	var apiErr *Error
	return errors.As(err, &apiErr) && apiErr.Status == status
}
