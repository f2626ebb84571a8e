// Package parsecount lets tests count how often package network parses a config,
// which is most of what a request costs.
package parsecount

import "sync/atomic"

// Total is the number of parses so far in this process.
var Total atomic.Int64
