package serve

import (
	"context"
	"errors"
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
	config, err := f.read()
	if err != nil {
		return fmt.Errorf("-ceiling %s: %w", f.path, err)
	}
	for _, warning := range f.profile.Warnings(config) {
		slog.Warn("ceiling", "warning", warning.String())
	}
	f.current.Store(&config)
	return nil
}

func (f *ceilingFile) read() (network.Config, error) {
	source, err := os.Open(f.path)
	if err != nil {
		return network.Config{}, err
	}
	defer source.Close()
	file, err := policyfile.Read(source, f.profile)
	config := file.Config
	internetOff := config.AllowInternetAccess != nil && !*config.AllowInternetAccess
	switch {
	case err != nil:
		return config, err
	case file.Invalid != nil:
		return config, file.Invalid
	case config.Ingress.AllowPublicTraffic != nil || config.Ingress.MaskRequestHost != "" || len(config.Ingress.HTTPSPorts) > 0:
		return config, errors.New("a ceiling limits only outbound traffic; remove allowPublicTraffic, maskRequestHost and httpsPorts")
	case len(config.Egress.AllowOut) > 0 && len(config.Egress.DenyOut) == 0 && !internetOff:
		return config, fmt.Errorf("allowOut limits nothing, because nothing is denied; add %q to denyOut", network.AllTraffic)
	}
	return config, f.profile.CheckCeiling(network.Config{}, config, network.Config{})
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
