package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// follow prints rows as they come, until the sandbox is gone.
func (c *console) follow(ctx context.Context, client *e2bclient.Client, id string) error {
	rows := make(chan connlog.Row, 1024)
	var ended error
	go func() {
		defer close(rows)
		for row, err := range client.FollowNetworkLog(ctx, id, "") {
			if ended = err; err == nil {
				rows <- row
			}
		}
	}()
	f := follower{console: c, counts: map[connlog.Row]uint64{}}
	for row := range rows {
		batch := []connlog.Row{row} // rows that come together need only one suggestion
		for len(rows) > 0 {
			batch = append(batch, <-rows)
		}
		if slices.ContainsFunc(batch, f.lacksEntry) {
			f.suggested = suggestedPolicy(ctx, client, id)
		}
		for _, row := range batch {
			f.print(row)
		}
	}
	return fromServer(ended)
}

type follower struct {
	*console
	// suggested allows the server's suggestion, which has only entries that the server would accept.
	suggested *network.Policy
	counts    map[connlog.Row]uint64 // by a row's identity
}

// anyProfile accepts the entries of any server.
var anyProfile = network.Profile{Features: ^network.Features(0), MaxEntries: 1 << 20}

func suggestedPolicy(ctx context.Context, client *e2bclient.Client, id string) *network.Policy {
	suggestion, _ := client.SuggestNetwork(ctx, id) // without one, rows have no entry
	policy, _ := anyProfile.Compile(allowing(slices.Concat(suggestion.Denied, suggestion.AllowOut)...))
	return policy
}

func canBeAllowed(row connlog.Row) bool {
	return row.Outcome == connlog.Denied && slices.Contains([]network.Reason{network.ReasonDenyOut, network.ReasonInternetOff, network.ReasonDNSFilter}, row.Reason)
}

func (f *follower) lacksEntry(row connlog.Row) bool {
	return canBeAllowed(row) && f.counts[identity(row)] == 0 && f.entryFor(row) == ""
}

func (f *follower) entryFor(row connlog.Row) (entry string) {
	switch route := f.suggested.Route(row.Destination()); {
	case !canBeAllowed(row):
	case row.Protocol == network.ProtocolDNS:
		entry, _ = f.suggested.MatchName(row.Host)
	case route.Reason != network.ReasonAllowOut:
	case row.Reason == network.ReasonDenyOut && row.Entry != network.AllTraffic:
		// A suggestion assumes that all else is denied, and this sandbox may deny only a range.
		entry, _ = anyProfile.EntryAfter(row.Destination(), network.Decision{Reason: row.Reason, Entry: row.Entry})
	default:
		entry = route.Entry
	}
	return entry
}

func identity(row connlog.Row) connlog.Row {
	row.Count, row.BytesSent, row.BytesReceived, row.FirstSeen, row.LastSeen = 0, 0, 0, time.Time{}, time.Time{}
	return row
}

// print writes a line for each new count. Only JSON shows the bytes, and so each change.
func (f *follower) print(row connlog.Row) {
	const maxRemembered = 1 << 16
	if len(f.counts) >= maxRemembered {
		clear(f.counts)
	}
	isNew, entry := f.counts[identity(row)] != row.Count, f.entryFor(row)
	if f.counts[identity(row)] = row.Count; f.json {
		printJSON(f.console, struct {
			connlog.Row
			Suggestion string `json:"suggestion,omitzero"`
		}{row, entry})
	} else if isNew {
		line := row.LastSeen.UTC().Format(time.RFC3339) + " " + row.String()
		if entry != "" {
			line += fmt.Sprintf("; to allow it, add the entry %q", entry)
		}
		fmt.Fprintln(f.out, terminalText(line))
	}
}
