package nftables

import (
	"errors"
	"fmt"
	"sync"
)

// A connection is the process's access to one table.
type connection struct {
	kernel
	name tableName

	transactions *queue[*transaction]
	searches     *queue[*flowSearch]

	// inUse is exclusive while the table is replaced or the sockets are closed.
	inUse  lock
	table  *table    // nil until the table is installed, and after a failure to replace it
	events *eventLog // nil unless a Firewall has a connection log

	users int // guarded by connections.mu
}

type tableName struct {
	namespace uint64
	name      string
}

// connections has the open connections of the process. Only the socket that owns
// a table can change it, so a Firewall that replaces another, which the host did
// not close, must use the same socket.
var connections = struct {
	mu   sync.Mutex
	open map[tableName]*connection
}{open: map[tableName]*connection{}}

// connect opens a connection in the calling thread's network namespace.
func connect(table string) (*connection, error) {
	k, err := openKernel()
	if err != nil {
		return nil, err
	}
	connections.mu.Lock()
	defer connections.mu.Unlock()
	name := tableName{k.namespace(), table}
	if c := connections.open[name]; c != nil {
		c.users++
		_ = k.close()
		return c, nil
	}
	c := &connection{kernel: k, name: name, inUse: newLock(), users: 1}
	c.transactions, c.searches = newQueue(c.commitTogether), newQueue(c.searchTogether)
	if name.namespace != 0 { // otherwise the kernel is too old to have owned tables
		connections.open[name] = c
	}
	return c, nil
}

func (c *connection) disconnect() error {
	connections.mu.Lock()
	defer connections.mu.Unlock()
	if c.users--; c.users > 0 {
		return nil
	}
	delete(connections.open, c.name)
	return errors.Join(c.events.close(), c.close())
}

// maxTransaction keeps a shared transaction within twice a socket's default buffer,
// which is the most that a process in a user namespace can get.
const maxTransaction = 256 << 10

type transaction struct {
	commands []command
	err      error
}

// transact commits the commands, together with those of other callers that are waiting.
func (c *connection) transact(commands []command) error {
	if len(commands) == 0 {
		return nil
	}
	t := &transaction{commands: commands}
	c.transactions.do(t)
	return t.err
}

func (c *connection) commitTogether(waiting []*transaction) int {
	var commands []command
	var n, total int
	for _, t := range waiting {
		if total += size(t.commands); n > 0 && total > maxTransaction {
			break
		}
		commands, n = append(commands, t.commands...), n+1
	}
	err := c.commit(commands)
	if err == nil || n == 1 {
		waiting[0].err = err
		return n
	}
	// Nothing was committed. Retry in halves, so that a bad transaction fails alone.
	return c.commitTogether(waiting[:n/2]) + c.commitTogether(waiting[n/2:n])
}

// checkRouted refuses an interface whose packets no rule would see, because they
// would arrive under another name, or pass with no routing.
func (c *connection) checkRouted(iface string) error {
	switch link, err := c.link(iface); {
	case err != nil:
		return fmt.Errorf("look at %s: %w", iface, err)
	case link.isPort:
		return fmt.Errorf("%s is a port of a bridge or another device; route for it, or attach a bridge that holds this sandbox alone", iface)
	case link.index != 0 && link.name != iface:
		return fmt.Errorf("%s is an alternative name; give the interface's own, %s", iface, link.name)
	}
	return nil
}
