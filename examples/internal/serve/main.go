// Package serve is the setup that the server examples share: the command line,
// the routes, background work, counters and a clean shutdown.
//
// An example registers [Flags], and inside [Main] calls [New], [Server.API] and
// [Server.Run].
package serve

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

// Flags holds the flags that every server example has.
type Flags struct {
	Listen string
	// AdminKey is empty if none was given.
	AdminKey string
	// Ceiling is the path of a policy file, or empty.
	Ceiling string
}

// Register adds -listen and -admin-key to the command line.
func (f *Flags) Register() {
	flag.StringVar(&f.Listen, "listen", "127.0.0.1:3000", "the `address` to serve the API on")
	// Not StringVar, which would show the environment's key in the help.
	f.AdminKey = os.Getenv("E2BNET_ADMIN_KEY")
	flag.Func("admin-key", "the admin API `key` (default: $E2BNET_ADMIN_KEY, or else a new one)", func(key string) error {
		f.AdminKey = key
		return nil
	})
}

// Main parses the command line and calls run with a context that SIGTERM or
// Ctrl-C cancels. It exits with 1 if run fails, and with 2 on a usage error.
func Main(about string, run func(context.Context) error) {
	name := filepath.Base(os.Args[0])
	flag.CommandLine.Usage = func() {
		fmt.Fprintf(flag.CommandLine.Output(), "%s\n\nUsage: %s [flags]\n", about, name)
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "%s: unexpected argument %q; it takes only flags, which -h lists\n", name, flag.Arg(0))
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, stop) // a second signal kills the process immediately
	if err := run(ctx); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}
