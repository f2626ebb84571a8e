package node

import (
	"errors"
	"sync/atomic"
	"time"
)

// repairInterval is how long a removed table, or an expired entry, can go unnoticed.
const repairInterval = 100 * time.Millisecond

// serve runs a server until Close. Its error ends [Node.Wait].
func (n *Node) serve(server func() error) {
	n.servers.Go(func() {
		if err := server(); err != nil {
			n.fail(err)
		}
	})
}

// every repeats a job until Close.
func (n *Node) every(interval time.Duration, name string, job func() error) {
	n.tick(interval, n.logged(name, job))
}

// everyOverlapping does not wait for the last run, so that one sandbox's large policy
// does not make another's entries expire late.
func (n *Node) everyOverlapping(interval time.Duration, name string, job func() error) {
	run := n.logged(name, job)
	n.tick(interval, func() { n.servers.Go(run) })
}

func (n *Node) tick(interval time.Duration, run func()) {
	n.servers.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-n.running.Done():
				return
			case <-ticker.C:
				run()
			}
		}
	})
}

// logged makes a job log its error, unless that is the same as the last.
func (n *Node) logged(name string, job func() error) func() {
	var last atomic.Value
	return func() {
		switch err := job(); {
		case err == nil || n.running.Err() != nil:
			last.Store("")
		case last.Swap(err.Error()) != err.Error():
			n.logger.Error("node: cannot "+name+"; will try again", "err", err)
		}
	}
}

func (n *Node) repair() error {
	repaired, err := n.firewall.Repair(n.running)
	if repaired {
		n.logger.Warn("node: repaired the firewall: an update was cut short, or another program removed the nftables table")
	}
	return err
}

// retry finishes the updates that the kernel or StateDir did not take.
func (n *Node) retry() (err error) {
	for _, id := range n.ids(func(r record) bool { return r.failure != nil }) {
		err = errors.Join(err, n.withSandbox(n.running, id, func(r record) error {
			if r.failure == nil {
				return nil
			}
			return n.enforce(n.running, r)
		}))
	}
	return err
}
