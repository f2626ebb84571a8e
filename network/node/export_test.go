package node

import "time"

const StateVersion = stateVersion

// RenewCA does the hourly check as if at the given time.
func (n *Node) RenewCA(now time.Time) error { return n.renewCA(now) }
