package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bclient"
	"github.com/e2bnet/e2bnet/network"
)

// serverFlags adds -url and -key. Call the result once the flags are parsed.
func (c *console) serverFlags(flags *flag.FlagSet) (connect func() (*e2bclient.Client, error)) {
	url := flags.String("url", "", "the server's `URL`, with any path prefix (default: $E2B_API_URL, or else from $E2B_DOMAIN)")
	key := flags.String("key", "", "an API `key` of the sandbox's owner (default: $E2B_API_KEY)")
	return func() (*e2bclient.Client, error) {
		switch {
		case strings.TrimSpace(*url+os.Getenv("E2B_API_URL")+os.Getenv("E2B_DOMAIN")) == "": // or the key would go to E2B's cloud
			return nil, errors.New("there is no default server; give -url, or set E2B_API_URL")
		case strings.TrimSpace(*key+os.Getenv("E2B_API_KEY")) == "":
			return nil, errors.New("there is no API key; give -key, or set E2B_API_KEY")
		}
		return e2bclient.New(e2bclient.Options{APIURL: *url, APIKey: network.NewSecret(*key), OnWarnings: c.printWarnings})
	}
}

// warningTexts are for the warnings of an update, which come with no message.
var warningTexts = map[network.Code]string{
	network.CodeStillAllowed:   "was removed, but another entry still allows it",
	network.CodeExpired:        "has already expired, and was dropped",
	network.CodeBlocked:        "is in an always-denied range, and stays denied",
	network.CodeLocalName:      "is not a public name",
	network.CodeDenyCovered:    "denies nothing, because allowOut covers it",
	network.CodeRequestCovered: "no longer limits requests, because another entry allows them all",
	network.CodeNoEffect:       "restricts nothing, because the sandbox denies nothing",
}

func (c *console) printWarnings(_ context.Context, _ string, warnings []network.Problem) {
	for _, w := range warnings {
		fmt.Fprintln(c.errOut, "netcheck: warning:", terminalText(strings.TrimSpace(fmt.Sprintf("%s %s (%s)", w.Field, warningTexts[w.Code], w.Code))))
	}
}

// fromServer makes an error safe to print, since it may quote the server.
func fromServer(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(terminalText(err.Error()))
}
