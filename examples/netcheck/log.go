package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

func (c *console) log(args []string) error {
	flags := c.newFlags("log [-f] ID")
	connect := c.serverFlags(flags)
	follow := flags.Bool("f", false, "print rows as they come, each denial with the entry that would allow it, until the sandbox is gone")
	args, err := c.parse(flags, args, 1)
	if err != nil {
		return err
	}
	client, err := connect()
	if err != nil {
		return err
	}
	ctx, id := context.Background(), args[0]
	if *follow {
		return c.follow(ctx, client, id)
	}
	log, err := client.NetworkLog(ctx, id, "")
	if err != nil {
		return fromServer(err)
	}
	suggestion, err := client.SuggestNetwork(ctx, id)
	switch {
	case err != nil:
		return fromServer(err)
	case c.json:
		printJSON(c, struct {
			Log        connlog.Log        `json:"log"`
			Suggestion connlog.Suggestion `json:"suggestion"`
		}{log, suggestion})
	default:
		c.printLog(log)
		c.printSuggestion(suggestion)
	}
	return nil
}

func (c *console) printLog(log connlog.Log) {
	rank := func(r connlog.Row) int {
		return -slices.Index([]connlog.Outcome{connlog.Failed, connlog.Denied}, r.Outcome)
	}
	table := tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0)
	// The guest chooses the destination, so it goes last, where its length moves no column.
	fmt.Fprintln(table, "OUTCOME\tPROTOCOL\tCOUNT\tLAST SEEN\tADDRESS\tREASON\tDESTINATION")
	for _, row := range slices.SortedStableFunc(slices.Values(log.Entries), func(a, b connlog.Row) int { return rank(a) - rank(b) }) {
		reason, address := string(row.Reason), ""
		if row.Entry != "" {
			reason += " " + row.Entry
		}
		if row.IP.IsValid() {
			address = row.IP.String()
		}
		cells := []string{
			string(row.Outcome), string(row.Protocol), strconv.FormatUint(row.Count, 10), row.LastSeen.UTC().Format(time.RFC3339),
			address, reason, destinationOf(row),
		}
		for i, cell := range cells {
			cells[i] = terminalText(cmp.Or(cell, "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush()
	if log.Dropped > 0 {
		fmt.Fprintf(c.out, "Events that the log dropped: %d\n", log.Dropped)
	}
}

func destinationOf(row connlog.Row) string {
	target := row.Host
	switch hasPort := row.Port != 0 && row.Protocol != network.ProtocolDNS; {
	case target == "" && row.IP.IsValid() && hasPort:
		target = netip.AddrPortFrom(row.IP, row.Port).String()
	case target == "" && row.IP.IsValid():
		target = row.IP.String()
	case hasPort:
		target += ":" + strconv.Itoa(int(row.Port))
	}
	return strings.TrimSpace(row.Method + " " + target + row.Path)
}

func (c *console) printSuggestion(s connlog.Suggestion) {
	list := func(title string, entries []string) {
		fmt.Fprintf(c.out, "\n%s\n", title)
		for _, entry := range entries {
			fmt.Fprintf(c.out, "  %s\n", terminalText(entry))
		}
		if len(entries) == 0 {
			fmt.Fprintln(c.out, "  (none)")
		}
	}
	list("Suggested allowOut, for what the sandbox reached:", s.AllowOut)
	if s.Incomplete {
		fmt.Fprintln(c.out, "This list may be incomplete.")
	}
	if len(s.Denied) > 0 {
		list("These entries would open what was denied. The guest chose them, so read each before you add it:", s.Denied)
	}
}

// terminalText escapes all but printable ASCII, so that text from a guest or a
// server cannot move the cursor, reverse a line or imitate another name's letters.
func terminalText(text string) string {
	var out strings.Builder
	for _, r := range text {
		if ' ' <= r && r <= '~' || r == '…' { // a Recorder marks cut text with "…"
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}
