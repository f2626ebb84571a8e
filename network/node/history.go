package node

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress"
)

// Histories are saved in rotation, for at most historyBudget in each historyInterval.
// So busy sandboxes make the saved ones older, and do not make the node slower.
const historyInterval, historyBudget = 250 * time.Millisecond, 5 * time.Millisecond

// A history is what a sandbox's traffic has left in memory.
type history struct {
	Log     connlog.Log     `json:"log"`
	Lookups []egress.Lookup `json:"lookups,omitempty"`
}

func isAttached(r record) bool { return r.attached }

// historySaver returns a job that saves the next few histories.
func (n *Node) historySaver() func() error {
	var queue []string
	return func() (err error) {
		if len(queue) == 0 {
			queue = n.ids(isAttached)
		}
		for start := time.Now(); len(queue) > 0 && time.Since(start) < historyBudget; queue = queue[1:] {
			err = errors.Join(err, n.withSandbox(n.running, queue[0], n.saveHistory))
		}
		return err
	}
}

// saveHistory writes nothing if the file is up to date.
func (n *Node) saveHistory(r record) error {
	if !r.attached {
		return nil
	}
	log, _ := n.logs.ReadLog(context.Background(), r.ID) // it never fails
	h := history{Log: log, Lookups: n.gateway.Lookups(r.ID)}
	if len(log.Entries) == 0 && log.Dropped == 0 && len(h.Lookups) == 0 {
		return nil
	}
	data, err := json.Marshal(h)
	if err != nil {
		return err
	}
	sum := checksum(data)
	if sum == r.savedHistory {
		return nil
	}
	if err := n.state.write(fileOf(historyFolder, r.ID), data); err != nil {
		return err
	}
	r.savedHistory = sum
	n.store(r)
	return nil
}

// saveHistories is for Close, when nothing else runs.
func (n *Node) saveHistories() (err error) {
	if n.state == nil {
		return nil
	}
	for _, id := range n.ids(isAttached) {
		err = errors.Join(err, n.saveHistory(n.record(id)))
	}
	if err != nil {
		return err
	}
	return os.WriteFile(n.state.join(cleanFile), nil, 0o600)
}

// restoreLogs loads the logs of the known sandboxes, and returns their lookups.
func (n *Node) restoreLogs() (map[string][]egress.Lookup, error) {
	if n.state == nil {
		return nil, nil
	}
	saved, err := n.state.ids(historyFolder)
	for _, id := range saved {
		if r := n.record(id); !r.attached && r.problem == nil {
			err = errors.Join(err, n.state.removeSandbox(id))
		}
	}
	complete := n.state.wasClosed()
	lookups := map[string][]egress.Lookup{}
	for _, id := range n.ids(func(record) bool { return true }) {
		h, damage := load[history](n.state, fileOf(historyFolder, id))
		if errors.Is(damage, fs.ErrNotExist) {
			damage = nil
		} else if damage != nil {
			n.logger.Error("node: cannot restore a sandbox's log", "sandbox", id, "err", damage)
		}
		n.logs.Remove(id) // the host may have kept its Recorder
		log := n.logs.Open(id)
		if log.Restore(h.Log); !complete || damage != nil {
			log.RecordDropped(1)
		}
		lookups[id] = h.Lookups
	}
	return lookups, err
}
