package secret

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/e2bnet/e2bnet/internal/hostlist"
	"github.com/e2bnet/e2bnet/network"
)

// The first two are measured from the start of a read of the Store.
const (
	// freshFor is how long new requests reuse the read's result.
	freshFor = time.Second
	// maxAge is the read's time limit, and the age at which its result is never returned.
	maxAge = 2 * time.Second
	// maxWait limits the wait behind the team's other reads.
	maxWait = 3 * time.Second
	// retryAfter is how long a failed read is reused, so that requests do not flood a failing Store.
	retryAfter = 100 * time.Millisecond
)

// Resolve returns the value of a placeholder, for a request that a sandbox of team
// sends to host. Call it from egress.Options.ResolvePlaceholder. It returns
// network.ErrSecretMissing if the team has no such secret or p is not a secret,
// and network.ErrSecretRefused if the secret's [HostsKey] does not cover host, or
// if p is Restricted and the secret has no HostsKey.
//
// A change through this Service holds for the next call. A change through another
// replica holds for calls that start a second later. Resolve never returns a value
// that it read more than two seconds ago: if the Store is down, it fails. It reads
// each name at most once a second, and each team has one read in progress at most.
func (s *Service) Resolve(ctx context.Context, team, host string, p network.Placeholder) (network.Secret, error) {
	name := canonical(p.Name)
	if p.Kind != network.PlaceholderSecret || name == "" {
		return network.Secret{}, network.ErrSecretMissing
	}
	arrived := time.Now()
	found := s.cache.get(team, name, arrived)
	if found == nil {
		found = s.refresh(ctx, team, name, arrived)
	}
	switch {
	case found.err != nil:
		return network.Secret{}, found.err
	case !found.hosts.Allows(host), p.Restricted && !found.bound:
		return network.Secret{}, network.ErrSecretRefused
	}
	return found.value, nil
}

func (s *Service) refresh(ctx context.Context, team, name string, arrived time.Time) (found *result) {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	err := s.reads.Do(ctx, team, func() error {
		if found = s.cache.get(team, name, arrived); found == nil { // an earlier caller may have read it
			slot := s.cache.reserve(team, name)
			found = s.read(ctx, team, name)
			slot.Store(found)
		}
		return nil
	})
	if err != nil {
		return &result{err: unavailable(err)}
	}
	return found
}

func (s *Service) read(ctx context.Context, team, name string) *result {
	started := time.Now()
	// Other requests share the result, and a driver drops its connection when a
	// statement is canceled. So a guest that disconnects must not cancel the read.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxAge)
	defer cancel()
	r, err := s.load(ctx, team, name)
	if err == nil && time.Since(started) >= maxAge {
		err = unavailable(context.DeadlineExceeded)
	}

	found := &result{freshUntil: started.Add(freshFor), usableUntil: started.Add(maxAge)}
	switch {
	case errors.Is(err, ErrNotFound), err == nil && r.Name != name: // a placeholder cannot name an ID
		found.err = network.ErrSecretMissing
	case err != nil:
		retry := time.Now().Add(retryAfter)
		found.err, found.freshUntil, found.usableUntil = err, retry, retry
	default:
		found.value, found.hosts, found.err = s.openForUse(&r)
		found.bound = found.hosts != nil && found.hosts.PublicWildcard() == ""
	}
	return found
}

func (s *Service) openForUse(r *Record) (network.Secret, hostlist.List, error) {
	value, err := s.open(r)
	list, limited := r.Metadata[HostsKey]
	if err != nil || !limited {
		return value, nil, err
	}
	allowed, err := hostlist.ParseStored(list)
	if err != nil {
		return network.Secret{}, nil, fmt.Errorf("%w: %s of %s: %w", ErrUnreadable, HostsKey, r.ID, err)
	}
	return value, allowed, nil
}
