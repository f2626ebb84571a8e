package pgtest

import "syscall"

// EndsWithTest returns the attributes of a child process that ends even if the
// test is killed or times out.
func EndsWithTest() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT} }
