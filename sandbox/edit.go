package sandbox

import (
	"context"

	"github.com/e2bnet/e2bnet/network"
)

// networkEdit is one attempt at an update.
type networkEdit struct {
	*Service
	update       network.Update
	precondition func(Sandbox) error

	ceilingOf  Sandbox // the sandbox whose ceiling was read
	ceiling    network.Config
	ceilingErr error
	before     network.Config
}

// prepare reads the ceiling, unless the update is a lock-down, which waits for nothing.
func (e *networkEdit) prepare(ctx context.Context, ref Ref) (err error) {
	switch {
	case e.ceilingFunc == nil:
	case deniesAll(configOf(e.update)):
		e.ceilingErr = errNoCeiling
	default:
		if e.ceilingOf, err = e.Get(ctx, ref); err == nil {
			e.ceiling, e.ceilingErr = e.readCeiling(ctx, nil, &e.ceilingOf)
		}
	}
	return err
}

func (e *networkEdit) applyTo(sb *Sandbox) error {
	if e.ceilingOf.ID != "" && !sb.sameLife(&e.ceilingOf) {
		return ErrNotFound
	}
	if err := e.requireUpdatable(sb, e.update); err != nil {
		return err
	}
	if e.precondition != nil {
		if err := e.precondition(*sb); err != nil {
			return err
		}
	}
	e.before = sb.RequestedNetwork()
	requested, err := e.withoutUnsupportedIngress(e.before, e.update).Replace(e.update)
	if err != nil {
		return err
	}
	var next storedNetwork
	if e.ceilingErr == nil {
		next, err = e.admit(requested, e.ceiling, e.before)
	} else if stricter, ok := e.admitIfStricter(requested, sb); ok {
		next = stricter
	} else {
		err = e.ceilingErr
	}
	if err != nil {
		return err
	}
	sb.Recovery.Recheck = e.ceilingFunc != nil && !deniesAll(requested)
	return sb.pushNetwork(next)
}
