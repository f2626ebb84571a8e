//go:build unix

package view

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/e2bnet/e2bnet/examples/netcheck/internal/confine"
)

// UserFiles returns what programs need to find the user and root as they do outside.
func UserFiles() []confine.File {
	files := passwd()
	if os.Geteuid() != 0 {
		home, _ := os.UserHomeDir()
		seen := map[string]bool{}
		files = slices.Concat(files, sshFiles("/etc/ssh/ssh_config", "/etc/ssh", seen), sshFiles(home+"/.ssh/config", home+"/.ssh", seen))
	}
	return files
}

// passwd adds a user whom only a directory service knows. Its socket is out of reach,
// and ssh and others do not run for a user with no name.
func passwd() []confine.File {
	const path = "/etc/passwd"
	text, err := os.ReadFile(path)
	uid := strconv.Itoa(os.Geteuid())
	if err != nil || regexp.MustCompile(`(?m)^[^:]*:[^:]*:`+uid+`:`).Match(text) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	line, err := exec.CommandContext(ctx, "getent", "passwd", uid).Output()
	if err != nil {
		return nil
	}
	return replace(path, string(bytes.TrimRight(text, "\n"))+"\n"+string(line))
}

var (
	sshInclude  = regexp.MustCompile(`(?im)^\s*include[\s=]+(.*)`)
	sshArgument = regexp.MustCompile(`"[^"]*"|\S+`)
)

// sshFiles returns copies of root's files among path and those that it includes. In the
// user's namespace they belong to nobody, and ssh would refuse them.
func sshFiles(path, dir string, seen map[string]bool) (files []confine.File) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || seen[path] {
		return nil
	}
	seen[path] = true
	text, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	if info.Sys().(*syscall.Stat_t).Uid == 0 {
		files = append(files, confine.File{Path: path, Content: text, Mode: info.Mode().Perm() &^ 0o200})
	}
	for _, include := range sshInclude.FindAllSubmatch(text, -1) {
		for _, pattern := range sshArgument.FindAllString(string(include[1]), -1) {
			if pattern = os.ExpandEnv(strings.Replace(strings.Trim(pattern, `"`), "~/", "$HOME/", 1)); !filepath.IsAbs(pattern) {
				pattern = filepath.Join(dir, pattern)
			}
			matches, _ := filepath.Glob(pattern)
			for _, match := range matches {
				files = append(files, sshFiles(match, dir, seen)...)
			}
		}
	}
	return files
}
