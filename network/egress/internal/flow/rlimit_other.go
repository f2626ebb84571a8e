//go:build !unix

package flow

func descriptorLimit() int { return assumedDescriptorLimit }
