//go:build !linux

package nftables

func trackedFlows(func(flow) bool) ([]flow, error) { return nil, errNotLinux }
func untrack([]flow) error                         { return errNotLinux }
func sendProbes([]probe)                           {}
func checkRouted(string) error                     { return errNotLinux }
