// Netcheck checks, explains and renders E2B network policies, runs a command under one,
// watches and changes a sandbox's, and checks whether a server implements E2B's API.
// Run it with -h for its commands.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"
)

const usage = `Netcheck works with E2B network policies.

Usage:
  netcheck check FILE                          is it valid, and is it what you meant?
  netcheck explain FILE [NAME@]ADDRESS:PORT    is this connection allowed, and why?
  netcheck render nftables|networkpolicy|trafficpolicy FILE
                                               what would an enforcer be given?
  netcheck conform -url URL -key KEY           does a server implement E2B's API?
  netcheck log [-f] ID                         what was a sandbox denied, and what would allow it?
  netcheck allow [-for DURATION] ID ENTRY...   add entries to a sandbox's allowOut
  netcheck revoke ID ENTRY...                  remove them
  netcheck run [-allow ENTRY]... [-policy FILE] [-learn FILE] -- COMMAND...
                                               does a command work under a policy?

FILE is the JSON body of PUT /sandboxes/{id}/network or of a create, or the
response to GET /sandboxes/{id}. It may also be a plain list of what to allow,
with one entry on each line and "#" comments. "-" is standard input.
log, allow and revoke take -url and -key, or else E2B_API_URL and E2B_API_KEY.
"netcheck COMMAND -h" lists a command's flags, such as -json and -extensions.

The exit status is 0 for valid, allowed or conforming, 1 for the opposite, and 2
for a usage error. "run" exits with its command's status.

Example:
  echo '{"allowOut": ["*.example.com"], "denyOut": ["0.0.0.0/0"]}' |
    netcheck explain - api.example.com@203.0.113.7:443
`

// exitStatus is an error that only sets the exit status.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// errNo reports a negative verdict, which the command has already printed.
const errNo = exitStatus(1)

// console is a command's input and output.
type console struct {
	in          io.Reader
	out, errOut io.Writer
	json        bool
	extensions  bool
}

func main() {
	c := &console{in: os.Stdin, out: os.Stdout, errOut: os.Stderr}
	confine.Init(c.route)
	confine.Exit(run(os.Args[1:], c))
}

func run(args []string, c *console) int {
	if len(args) == 0 {
		fmt.Fprint(c.errOut, usage)
		return 2
	}
	var err error
	switch args[0] {
	case "check":
		err = c.check(args[1:])
	case "explain":
		err = c.explain(args[1:])
	case "render":
		err = c.render(args[1:])
	case "conform":
		err = c.conform(args[1:])
	case "log":
		err = c.log(args[1:])
	case "allow":
		err = c.allow(args[1:])
	case "revoke":
		err = c.revoke(args[1:])
	case "run":
		err = c.runCommand(args[1:])
	case "-h", "-help", "--help", "help":
		fmt.Fprint(c.out, usage)
	default:
		err = fmt.Errorf("unknown command %q; the commands are check, explain, render, conform, log, allow, revoke and run", args[0])
	}
	var status exitStatus
	switch {
	case errors.As(err, &status):
		return int(status)
	case err == nil, errors.Is(err, flag.ErrHelp):
		return 0
	}
	fmt.Fprintln(c.errOut, "netcheck:", err)
	return 2
}

// newFlags takes the command's synopsis, such as "check FILE".
func (c *console) newFlags(synopsis string) *flag.FlagSet {
	flags := flag.NewFlagSet(synopsis, flag.ContinueOnError)
	flags.BoolVar(&c.json, "json", false, "print JSON, for scripts")
	return flags
}

// newPolicyFlags is newFlags for a command that reads a FILE.
func (c *console) newPolicyFlags(synopsis string) *flag.FlagSet {
	flags := c.newFlags(synopsis)
	flags.BoolVar(&c.extensions, "extensions", false, "accept ports, requests and presets in allowOut, which E2B does not have")
	return flags
}

// parse is parseAny for a fixed number of arguments.
func (c *console) parse(flags *flag.FlagSet, args []string, want int) ([]string, error) {
	plain, err := c.parseAny(flags, args)
	if err == nil && len(plain) != want {
		err = wrongArguments(flags)
	}
	return plain, err
}

func wrongArguments(flags *flag.FlagSet) error {
	return fmt.Errorf("wrong number of arguments; write netcheck %s", flags.Name())
}

// parseAny returns the positional arguments. Flags may come before or after them.
func (c *console) parseAny(flags *flag.FlagSet, args []string) ([]string, error) {
	var plain []string
	for {
		if err := c.parseFlags(flags, args, ""); err != nil || flags.NArg() == 0 {
			return plain, err
		}
		plain, args = append(plain, flags.Arg(0)), flags.Args()[1:]
	}
}

// parseFlags stops at the first positional argument. For -h, it prints help before the flags.
func (c *console) parseFlags(flags *flag.FlagSet, args []string, help string) error {
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprintf(c.out, "Usage: netcheck %s\n%s", flags.Name(), help)
		flags.SetOutput(c.out)
		flags.PrintDefaults()
	}
	if err != nil {
		return fmt.Errorf("%w; -h lists the flags", err)
	}
	return nil
}

func printJSON[T any](c *console, value T) {
	encoder := json.NewEncoder(c.out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // these types always encode
}

// verdictError returns errNo for a negative verdict.
func verdictError(yes bool) error {
	if yes {
		return nil
	}
	return errNo
}
