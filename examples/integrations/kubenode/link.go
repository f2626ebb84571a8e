//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// findVeth returns the node's end of a pod's link, from the interfaces that the earlier plugins made.
func findVeth(names []string) (netlink.Link, error) {
	var veths []netlink.Link
	for _, name := range names {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return nil, fmt.Errorf("the interface %s: %w", name, err)
		}
		if link.Type() == "veth" {
			veths = append(veths, link)
		}
	}
	if len(veths) != 1 {
		return nil, fmt.Errorf("the network plugin made %d veths on the node, so the pod's packets could go around nftables; use one that routes a veth, such as ptp or Calico", len(veths))
	}
	return veths[0], checkLink(veths[0])
}

// checkLink refuses a link whose packets nftables might not see.
func checkLink(link netlink.Link) error {
	attrs := link.Attrs()
	refuse := func(why string) error {
		return fmt.Errorf("%s %s, so the pod's packets could go around nftables; use a network plugin that routes a veth without eBPF, such as ptp or Calico", attrs.Name, why)
	}
	filters, err := netlink.FilterList(link, netlink.HANDLE_MIN_INGRESS)
	switch {
	case err != nil:
		return fmt.Errorf("list the tc filters of %s: %w", attrs.Name, err)
	case attrs.MasterIndex != 0:
		return refuse("is a port of a bridge")
	case attrs.Xdp != nil && attrs.Xdp.Attached:
		return refuse("has an XDP program")
	case slices.ContainsFunc(filters, mayForward) || hasTCXProgram(attrs.Index):
		return refuse("has a tc program")
	}
	return nil
}

// mayForward is false only for the bandwidth plugin's filter. It sends packets to an
// ifb device, which returns them to their usual path.
func mayForward(filter netlink.Filter) bool {
	u32, ok := filter.(*netlink.U32)
	return !ok || slices.ContainsFunc(u32.Actions, func(action netlink.Action) bool {
		mirred, ok := action.(*netlink.MirredAction)
		if !ok {
			return true
		}
		target, err := netlink.LinkByIndex(mirred.Ifindex)
		return err != nil || target.Type() != "ifb"
	})
}

// hasTCXProgram finds the tc programs of Linux 6.6 and later, which netlink does not list.
// The query fails on older kernels and in user namespaces, where no plugin can attach one.
func hasTCXProgram(index int) bool {
	query := struct {
		index, attachType uint32
		_                 [2]uint64
		count             uint32
		_                 [9]uint32
	}{index: uint32(index), attachType: unix.BPF_TCX_INGRESS}
	_, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_QUERY, uintptr(unsafe.Pointer(&query)), unsafe.Sizeof(query))
	return errno == 0 && query.count > 0
}

// link returns nil if the pod's link is gone. Its name may belong to another by now.
func (at attachment) link() (netlink.Link, error) {
	link, err := netlink.LinkByIndex(at.LinkIndex)
	if errors.As(err, new(netlink.LinkNotFoundError)) || err == nil && link.Attrs().Name != at.Interface {
		return nil, nil
	}
	return link, err
}
