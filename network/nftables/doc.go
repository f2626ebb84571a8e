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
// another sandbox or the host's own services. Only the host and
// [Options.InboundSources] can connect to it. The rules outlive the process, so
// nothing opens if the process dies.
//
// Package [github.com/e2bnet/e2bnet/network/node] runs a Firewall together with
// the gateway and the log, and is what most hosts want.
//
// The host sets up interfaces, routes and forwarding. The package builds
// everywhere, but only [Render] works without Linux.
package nftables
