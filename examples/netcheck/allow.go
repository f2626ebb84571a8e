package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
)

// partOfEntry matches a word that limits an entry. Alone it would be a name, and the entry would lose its limit.
var partOfEntry = regexp.MustCompile(`(?i)^(for|until|(\d+[a-z]+)+|get|head|post|put|patch|delete|options)$`)

func (c *console) allow(args []string) error {
	flags := flag.NewFlagSet("allow [-for DURATION] ID ENTRY...", flag.ContinueOnError)
	var suffix string
	flags.Func("for", "remove the entries again after this `duration`, such as 90s or 5m", func(text string) error {
		duration, err := time.ParseDuration(text)
		if err != nil || duration < time.Second {
			return errors.New("write a duration of at least 1s, such as 90s, 5m or 24h")
		}
		suffix = " for " + duration.String()
		return nil
	})
	client, id, entries, err := c.parseChange(flags, args)
	if err != nil {
		return err
	}
	for i := range entries {
		entries[i] += suffix
	}
	return fromServer(client.Allow(context.Background(), id, entries...))
}

func (c *console) revoke(args []string) error {
	client, id, entries, err := c.parseChange(flag.NewFlagSet("revoke ID ENTRY...", flag.ContinueOnError), args)
	if err != nil {
		return err
	}
	err = client.Revoke(context.Background(), id, entries...)
	if refusal := new(e2bclient.Error); errors.As(err, &refusal) && refusal.Code == string(network.CodeStillAllowed) {
		fmt.Fprintln(c.errOut, "netcheck:", fromServer(err))
		return errNo
	}
	return fromServer(err)
}

func (c *console) parseChange(flags *flag.FlagSet, args []string) (client *e2bclient.Client, id string, entries []string, err error) {
	connect := c.serverFlags(flags)
	switch args, err = c.parseAny(flags, args); {
	case err != nil:
		return nil, "", nil, err
	case len(args) < 2:
		return nil, "", nil, wrongArguments(flags)
	case slices.ContainsFunc(args[1:], partOfEntry.MatchString):
		return nil, "", nil, errors.New(`put quotes around an entry with spaces, as in "pypi.org for 5m" or "GET https://pypi.org/*"`)
	}
	client, err = connect()
	return client, args[0], args[1:], err
}
