package e2bhttp

import (
	"encoding/base64"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

const maxPage = 100

// parseQuery rejects a malformed parameter, which URL.Query would drop. The client
// may be about to kill every sandbox in the list, so a filter must not be lost.
func parseQuery(raw string) (url.Values, error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return nil, invalidf("", network.CodeInvalid, "the query is malformed (%v); percent-encode each value", err)
	}
	return values, nil
}

// parseListQuery treats an empty parameter as absent, because the JavaScript SDK
// sends "metadata=" when it has no filter. If only is given, it ignores the other parameters.
func parseListQuery(raw string, only ...string) (query sandbox.Query, limit int, err error) {
	values, err := parseQuery(raw)
	if err != nil {
		return query, 0, err
	}
	maps.DeleteFunc(values, func(name string, _ []string) bool { return only != nil && !slices.Contains(only, name) })
	var problems []network.Problem
	read := func(name, fix string, parse func(string) bool) {
		for _, value := range values[name] {
			if value != "" && !parse(value) {
				problems = append(problems, network.Problem{Field: name, Code: network.CodeInvalid, Message: quote.Short(value) + " is not valid; " + fix})
				return
			}
		}
	}
	limit, query.Template, query.Metadata = maxPage, values.Get("template"), map[string]string{}
	read("limit", "write a number from 1 to 100", func(value string) bool {
		n, err := strconv.Atoi(value)
		limit = n
		return err == nil && 1 <= n && n <= maxPage
	})
	read("state", `write "running", "paused" or "running,paused"`, func(value string) bool { return addStates(&query, value) })
	read("metadata", `write percent-encoded pairs, each key once, such as "user=abc&app=prod"`, func(value string) bool {
		return addMetadata(query.Metadata, value)
	})
	read("order", `write "asc" or "desc"`, func(value string) bool {
		query.OldestFirst = value == "asc"
		return value == "asc" || value == "desc"
	})
	read("startedAfter", `write a time such as "2026-01-31T12:00:00Z"`, func(value string) (ok bool) {
		query.StartedAfter, ok = jsonscan.ParseTime(value)
		return ok
	})
	read("nextToken", "send the X-Next-Token header of the previous page", func(value string) (ok bool) {
		query.After, ok = parseCursor(value)
		return ok
	})
	if problems != nil {
		return query, 0, &network.ValidationError{Problems: problems}
	}
	return query, limit, nil
}

func addStates(query *sandbox.Query, list string) bool {
	for state := range strings.SplitSeq(list, ",") {
		var states []sandbox.State
		switch sandbox.State(strings.TrimSpace(state)) {
		case sandbox.Running:
			states = []sandbox.State{sandbox.Running}
		case sandbox.Paused:
			states = []sandbox.State{sandbox.Pausing, sandbox.Paused, sandbox.Resuming}
		default:
			return false
		}
		if !slices.Contains(query.States, states[0]) {
			query.States = append(query.States, states...)
		}
	}
	return true
}

// addMetadata removes the two extra layers of percent-encoding that the SDKs add.
func addMetadata(filter map[string]string, encoded string) bool {
	pairs, err := url.QueryUnescape(encoded)
	if err != nil {
		return false
	}
	for pair := range strings.SplitSeq(pairs, "&") {
		key, value, isPair := strings.Cut(pair, "=")
		key, keyErr := url.QueryUnescape(key)
		value, valueErr := url.QueryUnescape(value)
		if _, repeated := filter[key]; !isPair || keyErr != nil || valueErr != nil || repeated {
			return false
		}
		filter[key] = value
	}
	return true
}

func formatCursor(c sandbox.Cursor) string {
	return base64.RawURLEncoding.EncodeToString([]byte(c.StartedAt.UTC().Format(time.RFC3339Nano) + " " + c.ID))
}

func parseCursor(token string) (sandbox.Cursor, bool) {
	text, err := base64.RawURLEncoding.DecodeString(token)
	startedAt, id, _ := strings.Cut(string(text), " ")
	at, timeErr := time.Parse(time.RFC3339Nano, startedAt)
	return sandbox.Cursor{StartedAt: at, ID: id}, err == nil && timeErr == nil && id != "" && strings.HasSuffix(startedAt, "Z")
}
