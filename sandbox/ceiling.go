package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// longestCeilingWait keeps a hung Options.Ceiling from holding up a stricter update.
const longestCeilingWait = 5 * time.Second

var errNoCeiling = fmt.Errorf("%w: the ceiling cannot be read", ErrUnavailable)

// Ceiling returns the current result of Options.Ceiling for sb, or the zero Config
// if there is no such function. A failure and an invalid ceiling are ErrUnavailable.
func (s *Service) Ceiling(ctx context.Context, sb Sandbox) (network.Config, error) {
	return s.readCeiling(ctx, nil, &sb)
}

// readCeiling returns a valid ceiling. Callers hold no lock, so that a slow
// Options.Ceiling delays no kill or pause.
func (s *Service) readCeiling(ctx context.Context, j *job, sb *Sandbox) (ceiling network.Config, err error) {
	if s.ceilingFunc == nil {
		return network.Config{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, min(s.timeout/2, longestCeilingWait))
	defer cancel()
	fixed := Sandbox{ID: sb.ID, Owner: sb.Owner, KeyID: sb.KeyID, TemplateID: sb.TemplateID, Metadata: sb.Metadata}
	err = j.call(ctx, fixed, func(ctx context.Context, sb Sandbox) (err error) {
		ceiling, err = s.ceilingFunc(ctx, sb)
		return err
	})
	if err == nil {
		err = s.profile.CheckCeiling(network.Config{}, ceiling, network.Config{})
	}
	switch {
	case errors.Is(err, errInterrupted):
		return network.Config{}, errInterrupted
	case err != nil:
		// Not wrapped: a ValidationError or ErrNotFound of the host's must not reach the client.
		return network.Config{}, fmt.Errorf("sandbox %s: %w: %s", sb.ID, errNoCeiling, err.Error())
	}
	return ceiling, nil
}

// admit is underCeiling for a network that its owner sends now, in place of previous.
func (s *Service) admit(requested, ceiling, previous network.Config) (storedNetwork, error) {
	if restricts(ceiling) {
		if err := s.profile.CheckCeiling(requested, ceiling, previous); err != nil {
			return storedNetwork{}, err
		}
	}
	return s.underCeiling(requested, ceiling)
}

// underCeiling returns the network to store for a request, with presets expanded.
func (s *Service) underCeiling(requested, ceiling network.Config) (storedNetwork, error) {
	if !restricts(ceiling) && !slices.ContainsFunc(requested.Egress.AllowOut, isPreset) {
		return storedNetwork{Config: requested}, nil
	}
	both, warnings, err := s.profile.Intersect(requested, ceiling)
	if err != nil {
		return storedNetwork{}, err
	}
	return withLists(requested, both.Egress, restricts(ceiling), warnings), nil
}

// admitIfStricter stands in for admit when the ceiling is not known. It uses the
// lists in force as the ceiling, so that the update can only remove access.
func (s *Service) admitIfStricter(requested network.Config, sb *Sandbox) (storedNetwork, bool) {
	limited := sb.storedNetwork().limited()
	if deniesAll(requested) {
		if !limited {
			return storedNetwork{Config: requested}, true
		}
		return withLists(requested, denyAll(requested).Egress, true, nil), true
	}
	previous, current := sb.RequestedNetwork(), sb.Network
	if restricts(previous) && !restricts(requested) {
		return storedNetwork{}, false
	}
	checked := requested
	if was, is := current.Egress.Proxy, requested.Egress.Proxy; was != nil && is != nil && was.Address == is.Address {
		checked.Egress.Proxy = nil // the lists in force already take account of it
	}
	current.Egress.Rules, current.Egress.Proxy = nil, nil
	next, err := s.admit(checked, current, previous)
	if err != nil {
		return storedNetwork{}, false
	}
	if next.Requested == nil {
		return storedNetwork{Config: requested}, true
	}
	return withLists(requested, next.Egress, limited, next.Requested.Warnings), true
}

// restricts reports whether c has lists. With Profile.NamesImplyDenyAll, allowOut alone restricts.
func restricts(c network.Config) bool {
	return len(c.Egress.AllowOut) > 0 || len(c.Egress.DenyOut) > 0 || internetOff(c)
}

func isPreset(entry string) bool { return strings.HasPrefix(strings.TrimSpace(entry), "@") }
