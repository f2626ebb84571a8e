package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/network"
)

const maxBodyBytes = 1 << 20 // a server's default limit

// policyFile is the parsed content of a FILE argument.
type policyFile struct {
	name     string
	isCreate bool
	list     *plainList // set if the file is one
	config   network.Config
	// invalid is nil if the config is valid.
	invalid *network.ValidationError
}

// profile adds what -extensions turns on to a platform's profile.
func (c *console) profile(base network.Profile) network.Profile {
	if c.extensions {
		base.Features |= network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets
	}
	return base
}

func (c *console) load(path string, profile network.Profile) (policyFile, error) {
	file, source := policyFile{name: "standard input"}, c.in
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return file, err
		}
		defer opened.Close()
		file.name, source = path, opened
	}
	body, err := io.ReadAll(io.LimitReader(source, 2*maxBodyBytes+4)) // UTF-16 is twice as large
	if err != nil {
		return file, err
	}
	body = toUTF8(body)

	var update network.Update
	list, isList := readPlainList(body)
	switch file.isCreate = isCreate(body); {
	case len(body) > maxBodyBytes:
		err = &network.ValidationError{Problems: []network.Problem{{
			Code: network.CodeLimit, Message: fmt.Sprintf("the body has more than %d bytes; shorten its lists", maxBodyBytes),
		}}}
	case isList:
		file.list = &list
		file.config, err = list.config(profile)
	case file.isCreate:
		file.config, err = profile.ParseCreate(body)
	default:
		update, err = profile.ParseUpdate(body)
		file.config = network.Config{AllowInternetAccess: update.AllowInternetAccess, Egress: update.Egress, Ingress: update.Ingress}
	}
	if errors.As(err, &file.invalid) {
		return file, nil
	}
	return file, err
}

// compile loads and compiles a file. If the file is invalid, compile prints its problems and returns errNo.
func (c *console) compile(path string, profile network.Profile) (*network.Policy, policyFile, error) {
	file, err := c.load(path, profile)
	if err != nil {
		return nil, file, err
	}
	if file.invalid != nil {
		c.report(c.errOut, file, nil)
		return nil, file, errNo
	}
	policy, err := profile.Compile(file.config)
	return policy, file, err
}

func isCreate(body []byte) bool {
	root, err := jsonscan.Parse(body)
	if err != nil || root.Kind() != jsonscan.Object {
		return false
	}
	for key := range root.Members() {
		if key == "templateID" || key == "network" {
			return true
		}
	}
	return false
}

// toUTF8 converts the UTF-16 that PowerShell writes, and returns other text unchanged.
func toUTF8(text []byte) []byte {
	var order binary.ByteOrder
	switch {
	case len(text) < 2:
		return text
	case bytes.HasPrefix(text, []byte{0xff, 0xfe}), text[0] != 0 && text[1] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(text, []byte{0xfe, 0xff}), text[0] == 0 && text[1] != 0:
		order = binary.BigEndian
	default:
		return text
	}
	units := make([]uint16, len(text)/2)
	for i := range units {
		units[i] = order.Uint16(text[2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}
