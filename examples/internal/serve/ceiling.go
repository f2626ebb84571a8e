package serve

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// RegisterCeiling adds -ceiling to the command line of an example that calls [Server.API].
func (f *Flags) RegisterCeiling() {
	flag.StringVar(&f.Ceiling, "ceiling", "",
		"a policy `file` with the most that any sandbox may reach: an update's body, or one entry on each line; SIGHUP reads it again")
}

// ceilingFile is the ceiling of every owner.
type ceilingFile struct {
	path    string
	profile network.Profile
	current atomic.Pointer[network.Config]
	hangups chan os.Signal
}

func newCeilingFile(path string, profile network.Profile) (*ceilingFile, error) {
	f := &ceilingFile{path: path, profile: profile, hangups: make(chan os.Signal, 1)}
	signal.Notify(f.hangups, syscall.SIGHUP) // before the server is announced: by default SIGHUP ends the process
	return f, f.load()
}

func (f *ceilingFile) ceiling(context.Context, sandbox.Sandbox) (network.Config, error) {
	return *f.current.Load(), nil
}

// load keeps the current ceiling if the file is not valid.
func (f *ceilingFile) load() error {
	config, err := policyfile.ReadCeiling(f.path, f.profile)
	if err != nil {
		return fmt.Errorf("-ceiling %s: %w", f.path, err)
	}
	for _, warning := range f.profile.Warnings(config) {
		slog.Warn("ceiling", "warning", warning.String())
	}
	f.current.Store(&config)
	return nil
}

// watch applies the ceiling to the sandboxes that exist, at startup and after each SIGHUP.
func (f *ceilingFile) watch(ctx context.Context, sandboxes *sandbox.Service) {
	for err := error(nil); ; err = f.load() {
		if err != nil {
			slog.Error("the ceiling has not changed", "err", err)
		} else if err := sandboxes.RefreshNetworks(ctx); err != nil && ctx.Err() == nil {
			slog.Error("apply the ceiling", "err", err)
		}
		select {
		case <-f.hangups:
		case <-ctx.Done():
			return
		}
	}
}
