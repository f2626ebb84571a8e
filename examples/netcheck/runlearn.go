package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/examples/netcheck/internal/enforce"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// checkLearnable fails before a long command runs, and leaves the file as it was.
func checkLearnable(path string, profile network.Profile) error {
	if path == "" || path == "-" {
		return nil
	}
	if _, _, err := readLearned(path, profile); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		defer os.Remove(path)
	} else if errors.Is(err, fs.ErrExist) {
		file, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return fmt.Errorf("-learn: %w; name a file that you can write", err)
	}
	return file.Close()
}

// readLearned returns what the file of -learn holds already. The policy is nil if it holds nothing.
func readLearned(path string, profile network.Profile) (file policyfile.File, policy *network.Policy, err error) {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.Mode().IsRegular() {
		return file, nil, nil // the write reports a path that cannot be used
	}
	source, err := os.Open(path)
	if err != nil {
		return file, nil, fmt.Errorf("-learn: %w; name a file that you can read", err)
	}
	defer source.Close()
	profile = withIngress(profile)
	switch file, err = policyfile.ReadClosed(source, profile); {
	case err != nil || file.IsBlank():
		return policyfile.File{}, nil, err
	case file.Invalid != nil:
		return file, nil, fmt.Errorf("-learn adds to %s, which is not a valid policy; correct it, or name another file\n%w", path, file.Invalid)
	}
	policy, err = profile.Compile(file.Config)
	return file, policy, err
}

// learn adds entries to a file, for what a log reached and the file does not yet allow.
func (c *console) learn(path string, log connlog.Log, profile network.Profile, config network.Config) error {
	file, policy, err := readLearned(path, profile) // again, since it may have changed during the run
	if err != nil {
		return err
	}
	log, notes := unlearned(log, policy)
	suggestion := connlog.Suggest(log, connlog.SuggestOptions{Profile: profile, Config: config, Portable: true})
	entries := slices.DeleteFunc(suggestion.AllowOut, func(entry string) bool { return slices.Contains(file.Config.Egress.AllowOut, entry) })
	if len(entries) > 0 || policy == nil {
		text, err := file.Extend(entries)
		if err == nil {
			err = c.overwrite(path, text)
		}
		if err != nil {
			return fmt.Errorf("-learn: %w", err)
		}
	}
	fmt.Fprintf(c.errOut, "netcheck: entries added to %q: %d. Read them before you use the policy.\n", path, len(entries))
	if suggestion.Incomplete {
		notes = append(notes, "the command reached more destinations than the policy lists")
	}
	if network.E2B().Validate(allowing(entries...)) != nil {
		notes = append(notes, "the command used ports other than 80 and 443, so the policy has entries that E2B's cloud does not accept")
	}
	for _, note := range notes {
		fmt.Fprintln(c.errOut, "netcheck:", terminalText(note))
	}
	return nil
}

// unlearned returns the rows that need a new entry. It leaves out those whose entry
// would undo a limit in policy, and says so.
func unlearned(log connlog.Log, policy *network.Policy) (_ connlog.Log, notes []string) {
	log = log.Filter(connlog.Allowed)
	log.Entries = slices.DeleteFunc(log.Entries, func(row connlog.Row) bool {
		route := policy.Route(row.Destination())
		switch _, isListed := policy.MatchName(row.Host); {
		case row.Protocol == network.ProtocolDNS:
			return isListed || route.Reason == network.ReasonDefault || enforce.IsReverseLookup(row.Host)
		case route.Reason == network.ReasonDenyOut && route.Entry != network.AllTraffic:
			notes = append(notes, fmt.Sprintf("did not add %s, because the file denies %s", destinationOf(row), route.Entry))
			return true
		case route.Allowed && strings.Contains(route.Entry, "://"):
			notes = append(notes, fmt.Sprintf("did not add %s, because the file allows only some requests to it", destinationOf(row)))
		}
		return route.Allowed
	})
	slices.Sort(notes)
	return log, slices.Compact(notes)
}

// overwrite keeps a file's owner, mode and links, and never leaves it empty.
func (c *console) overwrite(path string, text []byte) error {
	if path == "-" {
		_, err := c.out.Write(text)
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if info, statErr := file.Stat(); err == nil && statErr == nil && info.Size() > int64(len(text)) {
		err = file.Truncate(int64(len(text)))
	}
	return errors.Join(err, file.Close())
}
