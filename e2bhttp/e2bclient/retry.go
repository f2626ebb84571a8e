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

	"github.com/e2bnet/e2bnet/e2bhttp"
)

const (
	firstPause   = 250 * time.Millisecond
	longestPause = 8 * time.Second
	// A server that asks for a longer wait gets no retry: the caller decides.
	longestRetryAfter = time.Minute
)

// lostError is for an attempt that got no whole answer.
type lostError struct{ error }

func (e lostError) Unwrap() error { return e.error }

// do makes a call, and repeats it where that is safe.
func (c *Client) do(ctx context.Context, x *call) error {
	if x.err != nil {
		return x.failed(x.err)
	}
	for retries := 0; ; retries++ {
		header, err := c.attempt(ctx, x)
		if err == nil {
			return nil
		}
		passing, inDoubt := classify(err)
		again := passing && (!inDoubt || !x.once)
		if verdict := strings.TrimSpace(header.Get("Should-Retry")); verdict != "" {
			again = strings.EqualFold(verdict, "true")
		}
		pause, asked := retryAfter(header.Get("Retry-After"))
		if !asked {
			pause = backoff(firstPause, longestPause, retries)
		}
		deadline, limited := ctx.Deadline()
		if !again || retries >= c.retries || pause > longestRetryAfter || limited && time.Until(deadline) < pause {
			return x.failed(err)
		}
		if inDoubt {
			x.doubt = err
		}
		if ended := sleep(ctx, pause); ended != nil {
			return x.failed(fmt.Errorf("%w, after %w", ended, err))
		}
	}
}

// classify says whether a failure may pass, and whether the server may have
// carried out the request all the same.
func classify(err error) (passing, inDoubt bool) {
	var (
		refusal *e2bhttp.Error
		op      *net.OpError
	)
	switch {
	case errors.As(err, &refusal):
		switch refusal.Status {
		case http.StatusTooManyRequests:
			return true, false
		case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			return true, true
		}
		return false, refusal.Status >= http.StatusInternalServerError
	case errors.As(err, &op) && op.Op == "dial":
		return true, false
	}
	return errors.As(err, new(lostError)), true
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

// backoff doubles with each retry, and takes off a random part of up to half.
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

// remove takes a 404 for success if an earlier attempt may have been the cause.
func (c *Client) remove(ctx context.Context, x *call) error {
	err := c.do(ctx, x)
	if x.doubt != nil && hasStatus(err, http.StatusNotFound) {
		return nil
	}
	return err
}

func hasStatus(err error, status int) bool {
	var refusal *e2bhttp.Error
	return errors.As(err, &refusal) && refusal.Status == status
}
