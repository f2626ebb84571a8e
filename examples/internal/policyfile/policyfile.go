// Package policyfile reads a policy from a file: the body of a create or of an
// update, or a plain list of what to allow.
package policyfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unicode/utf16"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/network"
)

const maxBodyBytes = 1 << 20 // a server's default limit

// Extensions are the features that the flag -extensions turns on.
const Extensions = network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets

// File is the parsed content of a file.
type File struct {
	IsCreate bool
	List     *List // set if the file is one
	Config   network.Config
	// Invalid is nil if the config is valid.
	Invalid *network.ValidationError
}

// Read returns an error only if it cannot read source, or if profile is not valid.
func Read(source io.Reader, profile network.Profile) (file File, err error) {
	body, err := io.ReadAll(io.LimitReader(source, 2*maxBodyBytes+4)) // UTF-16 is twice as large
	if err != nil {
		return file, err
	}
	body = toUTF8(body)

	var update network.Update
	list, isList := parseList(body)
	switch file.IsCreate = isCreate(body); {
	case len(body) > maxBodyBytes:
		err = &network.ValidationError{Problems: []network.Problem{{
			Code: network.CodeLimit, Message: fmt.Sprintf("the body has more than %d bytes; shorten its lists", maxBodyBytes),
		}}}
	case isList:
		file.List = &list
		file.Config, err = list.config(profile)
	case file.IsCreate:
		file.Config, err = profile.ParseCreate(body)
	default:
		update, err = profile.ParseUpdate(body)
		file.Config = network.Config{AllowInternetAccess: update.AllowInternetAccess, Egress: update.Egress, Ingress: update.Ingress}
	}
	if errors.As(err, &file.Invalid) {
		return file, nil
	}
	return file, err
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
