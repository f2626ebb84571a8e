package dnsfilter

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv4"

	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// maxQueuedRejections bounds the memory that one guest's flood of queries takes.
const maxQueuedRejections = 1024

// serialQueue runs jobs one at a time, on a goroutine that exists only while there
// are jobs. So a flood of denied queries uses one goroutine and no connection slot.
type serialQueue struct {
	mu   sync.Mutex
	jobs []func() // the first is running
}

// add fails if the queue is full.
func (q *serialQueue) add(s *flow.Server, job func()) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.jobs) == maxQueuedRejections {
		return false
	}
	if q.jobs = append(q.jobs, job); len(q.jobs) == 1 {
		s.Spawn(func() {
			for next := job; next != nil; next = q.advance() {
				func() {
					defer s.Node.SurvivePanic()
					next()
				}()
			}
		})
	}
	return true
}

// advance removes the job that has ended, and returns the next one or nil.
func (q *serialQueue) advance() func() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.jobs[0] = nil
	if q.jobs = q.jobs[1:]; len(q.jobs) == 0 {
		q.jobs = nil
		return nil
	}
	return q.jobs[0]
}

const (
	muteDuration = 500 * time.Millisecond
	maxMuted     = 256 // keeps the socket filter within the kernel's size limit
)

// floodGuard makes Linux drop a flooding guest's datagrams before they enter the
// socket's buffer. All sandboxes share that buffer, and a guest can fill it faster
// than the filter reads it. On other systems floodGuard does nothing.
type floodGuard struct {
	conn *net.UDPConn

	mu    sync.Mutex
	muted []netip.Addr
}

// mute drops the datagrams from an address for some time. It ignores IPv6, because
// DNS servers have only IPv4 addresses.
func (g *floodGuard) mute(addr netip.Addr, duration time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if addr = addr.Unmap(); !addr.Is4() || len(g.muted) == maxMuted || slices.Contains(g.muted, addr) {
		return
	}
	g.muted = append(g.muted, addr)
	g.install()
	time.AfterFunc(duration, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.muted = slices.DeleteFunc(g.muted, func(muted netip.Addr) bool { return muted == addr })
		g.install()
	})
}

func (g *floodGuard) install() {
	const ipHeader, sourceOffset = 0xfff00000, 12 // SKF_NET_OFF
	accept, drop := bpf.RetConstant{Val: 1 << 16}, bpf.RetConstant{Val: 0}
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: ipHeader, Size: 1},
		bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: ipv4.Version, SkipTrue: 1},
		accept,
		bpf.LoadAbsolute{Off: ipHeader + sourceOffset, Size: 4},
	}
	for _, addr := range g.muted {
		program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(addr.AsSlice()), SkipFalse: 1}, drop)
	}
	if filter, err := bpf.Assemble(append(program, accept)); err == nil {
		_ = ipv4.NewPacketConn(g.conn).SetBPF(filter)
	}
}
