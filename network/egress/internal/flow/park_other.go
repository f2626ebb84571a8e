//go:build !linux

package flow

type parking struct{}

func (*Server) wake(int32) {}
