package nftables

import (
	"context"
	"slices"
	"sync"

	"github.com/e2bnet/e2bnet/network/connlog"
)

// An eventSocket receives the packets that rules log to one nflog group.
type eventSocket interface {
	// receive handles the events that were waiting when it was called, and perhaps
	// later ones. It does not block. An event is valid only until each returns.
	receive(each func(event)) error
	close() error
}

// An eventLog gives each event to its sandbox's log. A nil eventLog does nothing.
//
// Each plan's rule puts a random tag on its events. So an event is explained by the
// policy that caused it, and a late one cannot reach the interface's next user.
type eventLog struct {
	group uint16

	mu      sync.Mutex
	socket  eventSocket
	sources map[string]eventSource // by tag
}

type eventSource struct {
	log  *sandboxLog
	plan *plan
}

// A sandboxLog is an attachment's part of the eventLog, whose lock guards it.
type sandboxLog struct {
	writer *connlog.Writer
	tags   []string
	// recorded is how much of the kernel's count of events the log has, as rows or
	// as dropped. It is not valid unless isCounting.
	recorded   uint64
	isCounting bool
}

func newSandboxLog(recorder *connlog.Recorder, id string, isNew bool) *sandboxLog {
	if recorder == nil {
		return nil
	}
	// What an earlier process logged is lost, unless this Recorder already has it.
	earlier, _ := recorder.ReadLog(context.Background(), id)
	return &sandboxLog{writer: recorder.Open(id), isCounting: isNew || len(earlier.Entries) == 0 && earlier.Dropped == 0}
}

func newEventLog(group uint16, socket eventSocket) *eventLog {
	return &eventLog{group: group, socket: socket, sources: map[string]eventSource{}}
}

func (l *eventLog) withLock(work func()) {
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		work()
	}
}

func (l *eventLog) read() (err error) {
	l.withLock(func() { err = l.socket.receive(l.record) })
	return err
}

func (l *eventLog) record(e event) {
	source, ok := l.sources[string(e.tag)]
	if !ok {
		return
	}
	if destination, decision, ok := source.plan.explain(e); ok {
		source.log.writer.Record(destination, decision)
		source.log.recorded++
	}
}

// expect must be called before a plan is loaded.
func (l *eventLog) expect(log *sandboxLog, p *plan) {
	if log != nil {
		l.withLock(func() {
			l.sources[p.logTag] = eventSource{log, p}
			log.tags, log.isCounting = append(log.tags, p.logTag), true
		})
	}
}

// keepOnly reads the last events of a sandbox's plans other than p, which may be
// nil, and forgets those plans.
func (l *eventLog) keepOnly(log *sandboxLog, p *plan) {
	if log == nil {
		return
	}
	l.withLock(func() {
		_ = l.socket.receive(l.record)
		log.tags = slices.DeleteFunc(log.tags, func(tag string) bool {
			if p != nil && tag == p.logTag {
				return false
			}
			delete(l.sources, tag)
			return true
		})
	})
}

// stopCounting is for a detached sandbox, whose interface's counter may soon be another's.
func (l *eventLog) stopCounting(log *sandboxLog) {
	if log != nil {
		l.withLock(func() { log.recorded, log.isCounting = 0, false })
	}
}

// settle records as dropped what the kernel has counted, and has not delivered.
// The rules count an event after they send it, so reading the counters first
// never takes a waiting event for a lost one.
func (l *eventLog) settle(attachments []*attachment, readCounters func() map[string]count) {
	if l == nil || len(attachments) == 0 {
		return
	}
	counts := readCounters()
	l.withLock(func() {
		if l.socket.receive(l.record) != nil {
			return
		}
		for _, a := range attachments {
			if n := counts[a.iface].packets; a.log != nil && a.log.isCounting && n > a.log.recorded {
				a.log.writer.RecordDropped(n - a.log.recorded)
				a.log.recorded = n
			}
		}
	})
}

// restart takes the counters as they are now for the start of counting.
func (l *eventLog) restart(attachments []*attachment, readCounters func() map[string]count) {
	l.withLock(func() {
		_ = l.socket.receive(l.record)
		counts := readCounters()
		for _, a := range attachments {
			if a.log != nil {
				a.log.recorded = counts[a.iface].packets
			}
		}
	})
}

func (l *eventLog) close() (err error) {
	l.withLock(func() { err = l.socket.close() })
	return err
}
