package nftables

import "net/netip"

// kernel is the Firewall's sockets in one network namespace. All are opened at
// the start, so a process that runs out of descriptors can still lock a sandbox
// down. It is safe for concurrent use, except for flows.
type kernel interface {
	// namespace identifies the network namespace. It is 0 before Linux 5.14.
	namespace() uint64
	close() error

	// commit runs all of the commands as one transaction, or none of them.
	commit(commands []command) error
	// rehearse checks the commands and rolls them back. A rollback waits for
	// every packet that the kernel is judging at that moment.
	rehearse(commands []command) error
	// hasRules reports whether a chain exists and is not empty.
	hasRules(table, chain string) (bool, error)
	// counts reads a set of interfaces, by interface: all of it, or only the given interfaces.
	counts(table, set string, only ...string) (map[string]count, error)

	// flows returns the tracked flows that a search may want, and perhaps others.
	flows(searches []*flowSearch, each func(flow)) error
	untrack(flows []flow) error
	// send sends a raw IP packet, if the process may.
	send(to netip.Addr, packet []byte)

	// subscribe opens a socket in the calling thread's network namespace.
	subscribe(group uint16) (eventSocket, error)

	// link returns the zero value for an interface that does not exist.
	link(iface string) (link, error)
}

type link struct {
	index  uint32
	name   string // its own, though it was found by an alternative one
	isPort bool   // of a bridge or another device
}

// A command is one step of a transaction.
type command struct {
	verb  verb
	table string
	owned bool  // for addTable
	chain chain // for the verbs on chains and rules
	set   set   // for the verbs on sets and elements
}

type verb int

const (
	addTable verb = iota // does nothing if the table exists
	deleteTable
	addChain // without its rules
	addRules
	deleteRules // with no chain, all of the table's
	deleteChain
	addSet // without its elements
	deleteSet
	addElements
	deleteElements
)

// size is roughly the commands' length in netlink messages, in bytes.
func size(commands []command) int {
	const perCommand, perRule, perElement = 128, 512, 96
	total := 0
	for _, c := range commands {
		total += perCommand
		switch c.verb {
		case addRules:
			total += perRule * len(c.chain.rules)
		case addElements, deleteElements:
			total += perElement * len(c.set.elements)
		default:
		}
	}
	return total
}
