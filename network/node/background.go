package node

import (
	"errors"
	"time"
)

// repairInterval is how long a removed table, or an expired entry, can go unnoticed.
const repairInterval = 100 * time.Millisecond

// serve runs a server until Close. Its error ends [Node.Wait].
func (n *Node) serve(server func() error) {
	n.servers.Go(func() {
		if err := server(); err != nil {
			n.stop(err)
		}
	})
}

// every repeats a job until Close, and logs an error unless it is the same as the last.
func (n *Node) every(interval time.Duration, name string, job func() error) {
	n.servers.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		var last string
		for {
			select {
			case <-n.running.Done():
				return
			case <-ticker.C:
			}
			switch err := job(); {
			case err == nil || n.running.Err() != nil:
				last = ""
			case err.Error() != last:
				last = err.Error()
				n.logger.Error("node: cannot "+name+"; will try again", "err", err)
			}
		}
	})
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
