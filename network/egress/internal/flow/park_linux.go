package flow

import (
	"cmp"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// parking waits for many idle sockets with one goroutine. A goroutine for each would keep
// its stack, which is most of the memory of an idle connection. The goroutine and its
// descriptor exist only while a socket is parked.
type parking struct {
	mu      sync.Mutex
	poller  *os.File // an epoll instance
	fd      int      // of poller
	waiting map[int32]func()
	lastID  int32
}

// Park spawns resume once socket is readable, or the flow has ended. The caller must be
// work of the flow's Server. After an error, nothing is spawned.
func (f *Flow) Park(socket syscall.RawConn, resume func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended {
		return net.ErrClosed
	}
	id, err := f.Server.park(socket, resume)
	if err == nil {
		f.parked = append(slices.DeleteFunc(f.parked, f.Server.hasWoken), id)
	}
	return err
}

func (s *Server) park(socket syscall.RawConn, resume func()) (id int32, err error) {
	p := &s.parking
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.poller == nil {
		if err := s.startPoller(); err != nil {
			return 0, err
		}
	}
	for p.lastID++; p.waiting[p.lastID] != nil; {
		p.lastID++
	}
	closed := socket.Control(func(fd uintptr) {
		event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: p.lastID}
		if err = unix.EpollCtl(p.fd, unix.EPOLL_CTL_MOD, int(fd), &event); errors.Is(err, unix.ENOENT) {
			err = unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, int(fd), &event)
		}
	})
	if err = cmp.Or(closed, err); err != nil {
		p.stopIfUnused()
		return 0, err
	}
	p.waiting[p.lastID] = resume
	return p.lastID, nil
}

func (s *Server) hasWoken(id int32) bool {
	s.parking.mu.Lock()
	defer s.parking.mu.Unlock()
	return s.parking.waiting[id] == nil
}

// wake resumes a wait, unless it has been resumed.
func (s *Server) wake(id int32) {
	p := &s.parking
	p.mu.Lock()
	defer p.mu.Unlock()
	if resume := p.waiting[id]; resume != nil {
		delete(p.waiting, id)
		s.Spawn(resume) // while the poller's goroutine still keeps Wait from returning
		p.stopIfUnused()
	}
}

func (s *Server) startPoller() error {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	_ = unix.SetNonblock(fd, true) // so that Go's own poller waits for it, and no thread does
	poller := os.NewFile(uintptr(fd), "epoll")
	raw, err := poller.SyscallConn()
	if err = cmp.Or(err, poller.SetDeadline(time.Time{})); err != nil { // fails if Go cannot wait for it
		return errors.Join(err, poller.Close())
	}
	s.parking.poller, s.parking.fd, s.parking.waiting = poller, fd, map[int32]func(){}
	s.Spawn(func() {
		events, n := make([]unix.EpollEvent, 64), 0
		poll := func(fd uintptr) bool {
			var err error
			n, err = unix.EpollWait(int(fd), events, 0)
			return n > 0 || errors.Is(err, unix.EINTR)
		}
		for raw.Read(poll) == nil {
			for _, event := range events[:max(n, 0)] {
				s.wake(event.Fd)
			}
		}
	})
	return nil
}

func (p *parking) stopIfUnused() {
	if len(p.waiting) == 0 {
		_ = p.poller.Close()
		p.poller, p.waiting = nil, nil
	}
}
