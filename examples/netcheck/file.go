package main

import (
	"bytes"
	"io"
	"os"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/network"
)

// policyFile is the parsed content of a FILE argument.
type policyFile struct {
	policyfile.File
	name string
	// needsExtensions says that the flag -extensions would make the file valid.
	needsExtensions bool
}

// reader is [policyfile.Read] or [policyfile.ReadClosed].
type reader func(io.Reader, network.Profile) (policyfile.File, error)

// profile adds what -extensions turns on to a platform's profile.
func (c *console) profile(base network.Profile) network.Profile {
	if c.extensions {
		base.Features |= policyfile.Extensions
	}
	return base
}

func (c *console) load(read reader, path string, profile network.Profile) (policyFile, error) {
	file, source := policyFile{name: "standard input"}, c.in
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return file, err
		}
		defer opened.Close()
		file.name, source = path, opened
	}
	var text bytes.Buffer
	var err error
	if file.File, err = read(io.TeeReader(source, &text), profile); file.Invalid != nil && profile.Features&network.FeaturePresets == 0 {
		profile.Features |= policyfile.Extensions
		extended, err := read(&text, profile)
		file.needsExtensions = err == nil && extended.Invalid == nil
	}
	return file, err
}

// compile loads and compiles a file. If the file is invalid, compile prints its problems and returns errNo.
func (c *console) compile(read reader, path string, profile network.Profile) (*network.Policy, policyFile, error) {
	file, err := c.load(read, path, profile)
	if err != nil {
		return nil, file, err
	}
	if file.Invalid != nil {
		c.report(c.errOut, file, nil)
		return nil, file, errNo
	}
	policy, err := profile.Compile(file.Config)
	return policy, file, err
}
