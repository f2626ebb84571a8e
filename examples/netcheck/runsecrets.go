package main

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/examples/netcheck/internal/enforce"
	"github.com/e2bnet/e2bnet/network"
)

// minDistinctBytes is the length from which a value does not occur in other text by chance.
const minDistinctBytes = 8

// secretSet has the -secret flags.
type secretSet struct {
	flags []string
	list  []enforce.Secret
}

// add leaves its checks to read, because package flag prints a bad value, which may be the secret itself.
func (s *secretSet) add(text string) error {
	s.flags = append(s.flags, text)
	return nil
}

func (s *secretSet) read(noIsolation bool) error {
	standIns := map[string]string{}
	for _, text := range s.flags {
		variable, host, ok := strings.Cut(text, "@")
		raw, isSet := os.LookupEnv(variable)
		value := strings.TrimSpace(raw) // a token that was read from a file ends in a newline
		switch {
		case noIsolation:
			return errors.New("-secret needs isolation, or the command could read netcheck's own environment; remove -no-isolation")
		case !ok || !isSet:
			return errors.New(`-secret takes the name of an exported variable, with no "$", and a host; write one such as GITHUB_TOKEN@github.com`)
		case value == "" || !httpguts.ValidHeaderFieldValue(value):
			return fmt.Errorf("-secret: %s is empty or has several lines; give a value that can go in an HTTP header", variable)
		}
		name, isWildcard := strings.CutPrefix(host, "*.")
		if name = network.NormalizeHost(name); name == "" || strings.Contains(host, ":") {
			return fmt.Errorf("-secret: %q is not a host's name; write one such as github.com, with no scheme or port", host)
		} else if isWildcard {
			name = "*." + name
		}
		if standIns[value] == "" {
			standIns[value] = "netcheck" + rand.Text()
		}
		s.list = append(s.list, enforce.Secret{Host: name, StandIn: standIns[value], Value: network.NewSecret(value)})
	}
	// One value may be a part of another.
	slices.SortStableFunc(s.list, func(a, b enforce.Secret) int { return len(b.Value.Reveal()) - len(a.Value.Reveal()) })
	return nil
}

// conceal puts the stand-ins in variables or arguments. Other variables often hold the same value.
func (s *secretSet) conceal(texts []string) []string {
	texts = slices.Clone(texts)
	for i := range texts {
		for _, secret := range s.list {
			name, text, _ := strings.Cut(texts[i], "=")
			if value := secret.Value.Reveal(); strings.TrimSpace(text) == value && (len(value) >= minDistinctBytes || s.names(name)) {
				texts[i] = name + "=" + secret.StandIn
			} else if len(value) >= minDistinctBytes {
				texts[i] = strings.ReplaceAll(texts[i], value, secret.StandIn)
			}
		}
	}
	return texts
}

func (s *secretSet) names(variable string) bool {
	return slices.ContainsFunc(s.flags, func(text string) bool { return strings.HasPrefix(text, variable+"@") })
}

// exposingProcesses returns the folders in /proc whose command line has a secret. The
// kernel keeps the environment and memory of other processes from the command, but not that.
func (s *secretSet) exposingProcesses() (dirs []string) {
	if len(s.list) == 0 {
		return nil
	}
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		if slices.ContainsFunc(s.list, func(secret enforce.Secret) bool {
			value := secret.Value.Reveal()
			return len(value) >= minDistinctBytes && bytes.Contains(text, []byte(value))
		}) {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	return dirs
}
