package e2bhttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// logTimeout limits the context of a connlog.Reader, which may call another node.
const logTimeout = 5 * time.Second

// serveLog calls view once, or again and again for a follower.
func serveLog(x *exchange, view func() (networkView, error), all *followers, limits FollowLimits) error {
	v, err := view()
	if err != nil {
		return err
	}
	outcome, follow, err := parseLogQuery(x.r.URL.RawQuery)
	if err != nil {
		return err
	}
	if follow {
		leave, err := all.join(x, limits)
		if err != nil {
			return err
		}
		defer leave()
	}
	log, err := v.readLog(x.r.Context())
	if err != nil {
		return err
	}
	if follow {
		f := follower{x: x, outcome: outcome, shutdown: all.shutdownOf(x.r)}
		return f.stream(v, log, view)
	}
	if outcome != "" {
		log = log.Filter(outcome)
	}
	return reply(x, http.StatusOK, v.blameCeiling(log))
}

func (h *Handler) serveLog(x *exchange) error {
	return serveLog(x, func() (networkView, error) {
		if x.begun() { // the caller's key may be gone by now
			if err := h.identify(x); err != nil {
				return networkView{}, err
			}
		}
		return h.view(x)
	}, &h.followers, h.followLimits)
}

func (h *Handler) serveSuggestion(x *exchange) error { return serveSuggestion(x, h.view) }

func serveSuggestion(x *exchange, view func(*exchange) (networkView, error)) error {
	v, err := view(x)
	if err != nil {
		return err
	}
	log, err := v.readLog(x.r.Context())
	if err != nil {
		return err
	}
	suggestion, err := v.suggest(x.r.Context(), log)
	if err != nil {
		return err
	}
	return reply(x, http.StatusOK, suggestion)
}

func (v networkView) servePreview(x *exchange, admission network.Admission) error {
	// A log that cannot be read is an error, since no rows would mean "nothing breaks".
	log, err := v.readLog(x.r.Context())
	if err != nil && !errors.Is(err, errNoLog) {
		return err
	}
	changes := connlog.Preview(admission.Policy, v.blameCeiling(log))
	changes.Warnings = append(changes.Warnings, admission.Warnings...)
	return reply(x, http.StatusOK, changes)
}

func (v networkView) readLog(ctx context.Context) (connlog.Log, error) {
	// A nil Recorder would report that the sandbox sent nothing.
	if v.logs == nil || v.logs == (*connlog.Recorder)(nil) {
		return connlog.Log{}, errNoLog
	}
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	switch log, err := v.logs.ReadLog(ctx, v.ID); {
	case err == nil:
		return log, nil
	case errors.Is(err, errors.ErrUnsupported):
		return connlog.Log{}, errNoLog
	default:
		unavailable := &Error{Status: http.StatusServiceUnavailable, Code: "log_unavailable", Message: "the connection log cannot be read now; try again shortly"}
		return connlog.Log{}, fmt.Errorf("%w: sandbox %s: %w", unavailable, v.ID, err)
	}
}

var errNoLog = unsupported("this platform keeps no connection log; its operator can turn one on")

// parseLogQuery returns the outcome "" if the query has no filter.
func parseLogQuery(rawQuery string) (outcome connlog.Outcome, follow bool, err error) {
	query, err := parseQuery(rawQuery)
	if err != nil {
		return "", false, err
	}
	if values, given := query["follow"]; given {
		text := strings.Join(values, ",")
		if follow, err = strconv.ParseBool(cmp.Or(strings.TrimSpace(text), "true")); err != nil {
			return "", false, invalidf("follow", network.CodeInvalid, `%s is not valid; write "true" or "false"`, quote.Short(text))
		}
	}
	text := strings.Join(query["outcome"], ",")
	switch outcome = connlog.Outcome(strings.ToLower(strings.TrimSpace(text))); outcome {
	case "", connlog.Allowed, connlog.Denied, connlog.Failed:
		return outcome, follow, nil
	}
	return "", false, invalidf("outcome", network.CodeInvalid, `%s is not valid; write one of "allowed", "denied" and "failed"`, quote.Short(text))
}
