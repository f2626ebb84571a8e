package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/e2bnet/e2bnet/e2bhttp/e2bhttptest"
	"github.com/e2bnet/e2bnet/network"
)

func (c *console) conform(args []string) error {
	flags := c.newFlags("conform -url URL -key KEY")
	url := flags.String("url", "", "the server's `URL`, with any path prefix; the checks create and remove about 60 sandboxes there")
	key := flags.String("key", "", "an API `key` of that server")
	otherKey := flags.String("other-key", "", "a `key` that must not see the sandboxes of -key (default: try to create one)")
	template := flags.String("template", "base", "the `template` to create sandboxes from")
	if _, err := c.parse(flags, args, 0); err != nil {
		return err
	}
	if *url == "" || *key == "" {
		return errors.New("conform has no default server; give both -url and -key")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	report, err := e2bhttptest.Run(ctx, e2bhttptest.Options{
		URL: *url, APIKey: network.NewSecret(*key), OtherKey: network.NewSecret(*otherKey), TemplateID: *template,
	})
	switch {
	case len(report.Results) == 0:
	case c.json:
		printJSON(c, report)
	default:
		fmt.Fprint(c.out, report)
	}
	if err != nil {
		return err
	}
	return verdictError(report.Conforms())
}
