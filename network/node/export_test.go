package node

import "time"

const StateVersion = stateVersion

// RenewCA does the hourly check as if at the given time.
func (n *Node) RenewCA(now time.Time) error { return n.renewCA(now) }

// Serve runs one more part of the Node.
func (n *Node) Serve(server func() error) { n.serve(server) }

// EveryOverlapping repeats a job as the Node does its repairs.
func (n *Node) EveryOverlapping(interval time.Duration, job func() error) {
	n.everyOverlapping(interval, "test", job)
}
