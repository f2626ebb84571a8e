package nftables

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network/connlog"
)

const (
	// readInterval lets events gather, so that a flow does not wake the process.
	readInterval = 10 * time.Millisecond
	// countInterval is longer, since the counters of all sandboxes are read at once.
	countInterval = time.Second
)

var errNoLog = errors.New("Options.ConnectionLog is nil; give a Recorder")

// RunLog copies the kernel's events to [Options.ConnectionLog] until ctx ends or
// the Firewall is closed, and then returns nil. Call it after Install, in a
// goroutine of your own. While it is not running, events wait in the kernel, and
// those that do not fit there count as dropped.
func (f *Firewall) RunLog(ctx context.Context) error {
	switch {
	case f.options.ConnectionLog == nil:
		return describe("run the log", errNoLog)
	case f.connection() == nil:
		return describe("run the log", errNotInstalled)
	}
	reads, counts := time.NewTicker(readInterval), time.NewTicker(countInterval)
	defer reads.Stop()
	defer counts.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
		case <-reads.C:
			err = f.use(ctx, shared, func(c *connection) error { return c.events.read() })
		case <-counts.C:
			err = f.use(ctx, shared, func(c *connection) error {
				c.settleLogs(f.attachments()...)
				return nil
			})
		}
		if ctx.Err() != nil || errors.Is(err, errNotInstalled) {
			return nil
		} else if err != nil {
			return describe("run the log", err)
		}
	}
}

// ReadLog returns a sandbox's log from [Options.ConnectionLog], after it has
// copied the events that still wait in the kernel. It makes the Firewall a
// [connlog.Reader] with no delay. The Recorder itself can be a moment behind.
func (f *Firewall) ReadLog(ctx context.Context, sandboxID string) (connlog.Log, error) {
	var err error
	if f.options.ConnectionLog == nil {
		err = errNoLog
	} else if a := f.find(sandboxID); a != nil {
		err = f.use(ctx, shared, func(c *connection) error {
			c.settleLogs(a)
			return nil
		})
	}
	if err != nil {
		return connlog.Log{}, describe("read the log of "+quote.Short(sandboxID), err)
	}
	return f.options.ConnectionLog.ReadLog(ctx, sandboxID)
}

// openLog needs c.inUse held exclusively.
func (c *connection) openLog(o Options) error {
	if o.ConnectionLog == nil || c.events != nil && c.events.group == o.LogGroup {
		return nil
	}
	socket, err := c.subscribe(o.LogGroup)
	if err != nil {
		return fmt.Errorf("read the nflog group %d: %w; that needs CAP_NET_ADMIN, and a group that no other process reads, "+
			"so stop that process or choose another Options.LogGroup", o.LogGroup, err)
	}
	err = c.events.close()
	c.events = newEventLog(o.LogGroup, socket)
	return err
}

// settleLogs reads the waiting events, and records the rest of what the kernel
// has counted as dropped. After a failure, the next call catches up.
func (c *connection) settleLogs(attachments ...*attachment) {
	c.events.settle(attachments, func() map[string]count { return c.countEvents(attachments) })
}

// noteLogged leaves word in the table of how many events each log has. A process
// that restores those logs can then count what happened while none was running.
func (c *connection) noteLogged(attachments []*attachment) {
	var elements []element
	c.events.withLock(func() {
		for _, a := range attachments {
			if a.log != nil && a.log.isCounting {
				elements = append(elements, element{key: interfaceKey(a.iface), count: count{packets: a.log.recorded}})
			}
		}
	})
	for chunk := range slices.Chunk(elements, chunkSize) {
		s := set{name: loggedCounts, kind: counterSet, elements: chunk}
		_ = c.commit([]command{{verb: addElements, table: c.name.name, set: s}}) // the table may be gone
	}
}

func (c *connection) resumeCounting(attachments []*attachment) {
	c.events.withLock(func() {
		logged, _ := c.counts(c.name.name, loggedCounts)
		for _, a := range attachments {
			if n, ok := logged[a.iface]; ok && a.log != nil && !a.log.isCounting {
				a.log.recorded, a.log.isCounting = n.packets, true
			}
		}
	})
}

func (c *connection) countEvents(attachments []*attachment) map[string]count {
	var only []string
	if len(attachments) == 1 {
		only = []string{attachments[0].iface}
	}
	counts, _ := c.counts(c.name.name, eventCounts, only...)
	return counts
}
