//go:build !unix

package egress

func descriptorLimit() int { return assumedDescriptorLimit }
