package flow

import (
	"container/list"
	"sync"
)

// DefaultNodeConnections is egress.NodeConnectionLimit.
func DefaultNodeConnections() int {
	// A connection has two descriptors. The overdraft and the connections that
	// are not yet identified add a quarter of one each, so 0.75 / 2.5 remains.
	return max(descriptorLimit()*3/10, 1)
}

// assumedDescriptorLimit is used where the system reports no limit.
const assumedDescriptorLimit = 16384

// unlimited is more places than a process can have descriptors for.
const unlimited = 1 << 30

// purpose says what a sandbox needs a place on the node for.
type purpose int

const (
	// forConnection is for a flow, or one more upstream connection of a flow.
	forConnection purpose = iota
	// forSetup is for a lookup, a DNS socket or an extra dial. These are brief, and a
	// flow that was admitted may fail without them, so they may overdraw the limit.
	forSetup
	// forSpeed is for a pipe, which is never worth another sandbox's connection.
	forSpeed
)

// nodeLimit shares Config.MaxNodeConnections between the sandboxes. A place stands
// for up to two file descriptors.
//
// While the node has room, any sandbox may take it. On a full node, the fair share
// is the limit divided by the number of sandboxes that hold or want a place.
// Reserving shares instead would waste them on idle sandboxes, and could not provide
// for sandboxes that are attached later.
type nodeLimit struct {
	limit     int
	overdraft int

	mu      sync.Mutex
	used    int
	holders map[*nodeShare]struct{}
}

func newNodeLimit(limit int) *nodeLimit {
	if limit < 0 {
		limit = unlimited
	}
	return &nodeLimit{limit: limit, overdraft: max(limit/8, 1), holders: map[*nodeShare]struct{}{}}
}

// nodeShare is what one sandbox holds. The node's lock guards the fields.
type nodeShare struct {
	node   *nodeLimit
	held   int
	flows  list.List // oldest first; an evicted flow is no longer listed or counted
	listed map[*Flow]*list.Element
}

func (n *nodeLimit) newShare() *nodeShare {
	return &nodeShare{node: n, listed: map[*Flow]*list.Element{}}
}

// take takes a place, which the caller must give back.
func (s *nodeShare) take(p purpose) bool {
	s.node.mu.Lock()
	ok, evicted := s.claim(p)
	s.node.mu.Unlock()
	evicted.evict()
	return ok
}

func (s *nodeShare) give() {
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	s.count(-1)
}

// addFlow takes a place for f. The caller must call evict on the flow that is returned.
func (s *nodeShare) addFlow(f *Flow) (ok bool, evicted *Flow) {
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	if ok, evicted = s.claim(forConnection); ok {
		s.listed[f] = s.flows.PushBack(f)
	}
	return ok, evicted
}

func (s *nodeShare) removeFlow(f *Flow) {
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	s.unlist(f)
}

func (s *nodeShare) unlist(f *Flow) {
	if element := s.listed[f]; element != nil {
		s.flows.Remove(element)
		delete(s.listed, f)
		s.count(-1)
	}
}

func (s *nodeShare) count(change int) {
	s.node.used += change
	switch s.held += change; s.held {
	case 0:
		delete(s.node.holders, s)
	case change:
		s.node.holders[s] = struct{}{}
	}
}

// claim needs the node's lock.
func (s *nodeShare) claim(p purpose) (ok bool, evicted *Flow) {
	n := s.node
	if n.used < n.limit {
		s.count(1)
		return true, nil
	}
	sandboxes := len(n.holders)
	if s.held == 0 {
		sandboxes++
	}
	fair := max(n.limit/sandboxes, 1)
	if p == forSpeed || s.held > fair || s.held == fair && p == forConnection {
		return false, nil
	}
	// If nobody is above the fair share, the node is full of brief holdings, or has
	// more busy sandboxes than places.
	if largest := n.largestAbove(fair); largest != nil {
		evicted, _ = largest.flows.Back().Value.(*Flow)
		largest.unlist(evicted)
	} else if n.used >= n.limit+n.overdraft {
		return false, nil
	}
	s.count(1)
	return true, evicted
}

// largestAbove returns the sandbox that holds the most places, among those that hold
// more than fair and have a flow to give up.
func (n *nodeLimit) largestAbove(fair int) (largest *nodeShare) {
	for s := range n.holders {
		if s.held > fair && s.flows.Len() > 0 {
			largest, fair = s, s.held
		}
	}
	return largest
}

// evict resets a flow whose place has gone to another sandbox. f may be nil.
func (f *Flow) evict() {
	if f != nil {
		f.Abort(f.OverLimit())
	}
}

// OverLimit returns the denial of the flow's route for a limit.
func (f *Flow) OverLimit() *Denial {
	f.mu.Lock()
	defer f.mu.Unlock()
	return Denied(f.route.Destination, ReasonLimit)
}
