//go:build unix

package flow

import "syscall"

func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return assumedDescriptorLimit
	}
	return int(min(limit.Cur, 1<<24)) // the limit may be "infinity"
}
