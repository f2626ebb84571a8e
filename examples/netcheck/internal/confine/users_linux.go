package confine

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// withheld are the capabilities with which a command could enter the router's
// namespace, change its link or its mounts, or read the router's memory.
const withheld = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_PTRACE

// newNamespaces keeps every ID as it is. Only root may map more than its own.
func newNamespaces() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SETPCAP},
	}
	const setIDs = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	if os.Geteuid() == 0 && effectiveCapabilities()&setIDs == setIDs {
		setgroups, _ := os.ReadFile("/proc/self/setgroups")
		attr.UidMappings, attr.GidMappings = everyID("uid_map"), everyID("gid_map")
		attr.GidMappingsEnableSetgroups = strings.HasPrefix(string(setgroups), "allow")
	}
	return attr
}

// everyID maps each ID that this process can name to itself.
func everyID(file string) (mappings []syscall.SysProcIDMap) {
	text, _ := os.ReadFile("/proc/self/" + file)
	for line := range strings.Lines(string(text)) {
		var first, outer, count int64
		if _, err := fmt.Sscan(line, &first, &outer, &count); err == nil {
			mappings = append(mappings, syscall.SysProcIDMap{ContainerID: int(first), HostID: int(first), Size: int(min(count, math.MaxInt))})
		}
	}
	return mappings
}

func effectiveCapabilities() uint64 {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return uint64(sets[1].Effective)<<32 | uint64(sets[0].Effective)
}

// commandCapabilities returns no more than the command could have outside. Root gets
// them all at exec, and other users only those on a program's file.
func commandCapabilities() (set uint64) {
	if os.Geteuid() == 0 {
		return effectiveCapabilities() &^ withheld
	}
	for capability := range uintptr(64) {
		if has, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0); has == 1 {
			set |= 1 << capability
		}
	}
	return set &^ withheld
}

// limitCapabilities sets what this thread can have after exec.
func limitCapabilities(most uint64) error {
	for capability := range uintptr(64) {
		if most&(1<<capability) != 0 {
			continue
		}
		// EINVAL is for one that this kernel lacks.
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	// Emptying the inheritable set empties the ambient set too.
	kept := effectiveCapabilities() & most
	low, high := uint32(kept), uint32(kept>>32)
	sets := [2]unix.CapUserData{{Effective: low, Permitted: low}, {Effective: high, Permitted: high}}
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
}
