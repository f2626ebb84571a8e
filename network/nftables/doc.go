// Package nftables enforces each sandbox's [network.Policy] in the Linux kernel,
// through the nft program, in one table of its own.
//
// A host attaches the interface that leads to a sandbox, and hands over each
// policy. What addresses alone decide stays in the kernel. The rest goes to an
// optional [Gateway], which the [Firewall] keeps in step.
//
// Whatever its policy, a sandbox cannot send from another's address, or reach
// another sandbox or the host's own services. The host can reach it. The rules
// outlive the process, so nothing opens if that dies.
//
// Interfaces, routes and forwarding are the host's to set up. The package
// builds everywhere, but only [Render] works without Linux.
package nftables
