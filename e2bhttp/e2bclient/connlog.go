package e2bclient

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// NetworkLog returns the rows of a sandbox's connection log that have an outcome,
// or all rows if outcome is empty. If the platform keeps no log, the error is
// errors.ErrUnsupported. E2B itself does not have this route.
//
// The guest chooses the names and paths in the rows. Row.String is safe to print.
func (c *Client) NetworkLog(ctx context.Context, id string, outcome connlog.Outcome) (connlog.Log, error) {
	return fetch(ctx, c, logCall(id, outcome, url.Values{}), func(l connlog.Log) bool { return l.Entries != nil })
}

func logCall(id string, outcome connlog.Outcome, query url.Values) *call {
	if outcome != "" {
		query.Set("outcome", string(outcome))
	}
	return callOn(http.MethodGet, "/sandboxes/", id, strings.TrimSuffix("/network/log?"+query.Encode(), "?"))
}

// SuggestNetwork returns the allow list for a sandbox's connection log. Its errors
// are those of NetworkLog. Never apply Denied before a person has read it.
func (c *Client) SuggestNetwork(ctx context.Context, id string) (connlog.Suggestion, error) {
	x := callOn(http.MethodGet, "/sandboxes/", id, "/network/suggestion")
	return fetch(ctx, c, x, func(s connlog.Suggestion) bool { return s.AllowOut != nil })
}

// PreviewNetwork returns the warnings of an update, and the rows of the connection
// log whose verdict it would change. It changes nothing, and u may hold a Patch. A
// platform that keeps no log returns only warnings. E2B itself does not have this route.
func (c *Client) PreviewNetwork(ctx context.Context, id string, u network.Update) (connlog.Changes, error) {
	x := withUpdate(callOn(http.MethodPost, "/sandboxes/", id, "/network/preview"), u)
	return fetch(ctx, c, x, func(changes connlog.Changes) bool { return changes.Warnings != nil })
}
