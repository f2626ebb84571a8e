//go:build !linux

package nftables

func openKernel() (kernel, error) { return nil, errNotLinux }
