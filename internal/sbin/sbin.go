// Package sbin finds system programs, which a user's PATH often leaves out.
package sbin

import (
	"fmt"
	"os/exec"
)

// LookPath is [exec.LookPath], but looks in /usr/sbin and /sbin too.
func LookPath(program string) (string, error) {
	for _, dir := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(dir + program); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not on PATH, in /usr/sbin or in /sbin: install it", program)
}
