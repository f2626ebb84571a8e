// Package nftables enforces each sandbox's [network.Policy] in the Linux kernel,
// in one nftables table of its own. It uses netlink, and does not need the nft
// program.
//
// A host attaches the interface that leads to a sandbox, and applies each policy.
// Traffic that addresses alone decide stays in the kernel. The rest goes to an
// optional [Gateway], which the [Firewall] updates too. The kernel's own
// decisions can go to a connection log: see [Options.ConnectionLog].
//
// Whatever its policy, a sandbox cannot send from another's address, or reach
// another sandbox or the host's own services. The host can reach the sandbox. The
// rules outlive the process, so nothing opens if the process dies.
//
// The host sets up interfaces, routes and forwarding. The package builds
// everywhere, but only [Render] works without Linux.
package nftables
