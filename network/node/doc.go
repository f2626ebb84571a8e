// Package node enforces the networks of the sandboxes on one Linux machine.
//
// [Start] runs the firewall, the gateway, the DNS filter, the connection log and
// the CA together, with their limits on. The host makes an interface for each
// sandbox, and calls [Node.Attach], [Node.Apply] and [Node.Detach], or gives
// [Node.Sync] the whole list.
//
// The kernel's rules outlive the process, so nothing opens while it is down. With
// [Options.StateDir], the next Start restores every sandbox with no call from the
// host. [Sandbox], [Status] and the Profile are JSON, so a platform can send them
// over the channel that it already has to its machines.
package node
