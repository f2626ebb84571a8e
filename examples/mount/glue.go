package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// profile is what the platform enforces. A real one lists its own Features.
var profile = network.E2B()

var retry = sandbox.Retry{IsConflict: func(err error) bool { return errors.Is(err, errOldRevision) }}

func (p *platform) updateNetwork(r *http.Request, id string, u network.Update) (admitted network.Admission, err error) {
	var m vm
	err = retry.Do(r.Context(), func(context.Context) (err error) {
		if m, err = p.db.load(id, userOf(r).ID); err != nil {
			return err
		}
		if err = e2bhttp.CheckIfMatch(r, m.Revision); err != nil {
			return err
		}
		if admitted, err = profile.Admit(m.Network, u, network.Config{}, time.Now()); err != nil {
			return err
		}
		m.Network = admitted.Requested
		return p.db.save(&m)
	})
	if errors.Is(err, errNoVM) {
		return admitted, sandbox.ErrNotFound
	} else if err != nil {
		return admitted, err
	}
	return admitted, m.enforce()
}

// enforce uses the machine's latch, because two updates may arrive in reverse
// order. Any number that increases with each write can be the generation.
func (m vm) enforce() error {
	policy, err := profile.Compile(m.Network)
	if err != nil {
		return err
	}
	return m.machine.latch.Do(m.Revision, func() error {
		m.machine.firewall.Store(policy) // a real platform writes its rules here
		return nil
	})
}
