package sandbox

import (
	"context"
	"fmt"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// longestCeilingWait keeps a hung Options.Ceiling from holding up a stricter update.
const longestCeilingWait = 5 * time.Second

var errNoCeiling = fmt.Errorf("%w: the ceiling cannot be read", ErrUnavailable)

// ceilingError does not wrap its cause: a ValidationError or ErrNotFound of the host's
// must not reach the client.
func ceilingError(cause error) error { return fmt.Errorf("%w: %s", errNoCeiling, cause.Error()) }

// Ceiling returns the current result of Options.Ceiling for sb, or the zero Config
// if there is no such function. A failure and an invalid ceiling are ErrUnavailable.
func (s *Service) Ceiling(ctx context.Context, sb Sandbox) (network.Config, error) {
	ceiling, err := s.readCeiling(ctx, &sb)
	if err != nil {
		return network.Config{}, err
	}
	if err := s.profile.CheckCeiling(network.Config{}, ceiling, network.Config{}); err != nil {
		return network.Config{}, ceilingError(err)
	}
	return ceiling, nil
}

// readCeiling leaves it to admission to validate the ceiling.
func (s *Service) readCeiling(ctx context.Context, sb *Sandbox) (network.Config, error) {
	if !s.hasCeiling {
		return network.Config{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, min(s.timeout/2, longestCeilingWait))
	defer cancel()
	ceiling, err := s.ceilingFunc(ctx, Sandbox{ID: sb.ID, Owner: sb.Owner, KeyID: sb.KeyID, TemplateID: sb.TemplateID, Metadata: sb.Metadata})
	if err != nil {
		return network.Config{}, fmt.Errorf("sandbox %s: %w", sb.ID, ceilingError(err))
	}
	return ceiling, nil
}

// RefreshNetworks applies the current ceilings and presets to all running
// sandboxes. A paused sandbox gets them when it resumes. Call it after a ceiling
// or a preset has changed on every replica.
//
// It keeps to the bounds of Run, goes on after a failure, and returns what
// failed. Run applies a network that is only stored. A sandbox whose record or
// ceiling cannot be read keeps its network, so call RefreshNetworks again after
// such an error. If the Profile or the Runtime refuses a sandbox's new network,
// all of its outbound traffic is denied.
func (s *Service) RefreshNetworks(ctx context.Context) error {
	return s.pass(ctx, s.refreshOne, func(b *batch) {
		for sb, err := range s.List(ctx, Query{AnyOwner: true, States: []State{Running, Pausing, Resuming}}) {
			if err != nil {
				b.report(sb.ID, err)
			} else if s.mayNeedRefresh(&sb) {
				// Among the retries, so that no timeout waits for these.
				s.scheduler.submit(&job{jobKey: jobKey{id: sb.ID, refresh: b}, owner: sb.Owner, retry: true, batch: b})
			}
		}
	})
}

func (s *Service) refreshOne(j *job) error {
	t := s.newTask(j)
	sb, err := s.writeInBackground(refreshChange{}, t)
	if err == nil {
		_, err = s.sync(j.batch.ctx, sb, t)
	}
	return jobError("refresh", j, err)
}
