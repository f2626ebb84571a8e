// Package policyfile reads the files that the example programs take: policies, and
// the certificates of CAs. A policy is the body of a create or of an update, the
// response to a GET, or a plain list of what to allow.
package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/e2bnet/e2bnet/network"
)

const maxBodyBytes = 1 << 20 // a server's default limit

// Extensions are the features that the flag -extensions turns on.
const Extensions = network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets | network.FeatureExpiry

// Format is the kind of a policy file, worded to follow "as".
type Format string

// The formats.
const (
	Update   Format = "an update"
	Create   Format = "the network of a create"
	Response Format = "the network of a sandbox"
	List     Format = "a list of what to allow"
)

// File is the parsed content of a policy file.
type File struct {
	Format Format
	Config network.Config
	// Invalid is nil if the config is valid.
	Invalid *network.ValidationError

	text  []byte
	lines []int // of each entry of a List
}

// Read gives a file the meaning that it has for the API, where {} allows everything.
// It returns an error only if it cannot read source, or if profile is not valid.
func Read(source io.Reader, profile network.Profile) (file File, err error) {
	if file.text, err = readText(source, maxBodyBytes+1); err != nil {
		return file, err
	}
	list, isList := parseList(file.text)
	switch {
	case len(file.text) > maxBodyBytes:
		err = invalid(network.CodeLimit, fmt.Sprintf("the body has more than %d bytes; shorten its lists", maxBodyBytes))
	case bytes.IndexByte(file.text, 0) >= 0:
		err = invalid(network.CodeMalformed, "the file is binary, or UTF-16 with no byte-order mark; save it as UTF-8 text")
	case isList:
		file.Format, file.lines = List, list.lines
		file.Config, err = list.config(profile)
	default:
		file.Format, file.Config, err = parseJSON(file.text, profile)
	}
	if errors.As(err, &file.Invalid) {
		if isList {
			file.Locate(file.Invalid.Problems)
		}
		return file, nil
	}
	return file, err
}

// ReadClosed is like [Read], but denies all that the file does not list, unless the
// file says otherwise.
func ReadClosed(source io.Reader, profile network.Profile) (File, error) {
	profile.NamesImplyDenyAll = true
	file, err := Read(source, profile)
	if egress := &file.Config.Egress; !decidesTheRest(file.Config) || allowsInVain(file.Config) {
		egress.DenyOut = append(egress.DenyOut, network.AllTraffic)
	}
	return file, err
}

// allowsInVain reports whether c has allowOut entries, and denies nothing that they
// could be an exception to. Its author then means that only they are allowed.
func allowsInVain(c network.Config) bool {
	if len(c.Egress.AllowOut) == 0 || c.AllowInternetAccess != nil && !*c.AllowInternetAccess || slices.Contains(c.Egress.DenyOut, network.AllTraffic) {
		return false
	}
	denied := prefixesOf(c.Egress.DenyOut)
	return !slices.ContainsFunc(prefixesOf(c.Egress.AllowOut), func(allowed netip.Prefix) bool { return slices.ContainsFunc(denied, allowed.Overlaps) })
}

func prefixesOf(entries []string) (prefixes []netip.Prefix) {
	for _, entry := range entries {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(entry)); err == nil {
			prefixes = append(prefixes, prefix)
		} else if addr, err := netip.ParseAddr(strings.TrimSpace(entry)); err == nil {
			prefixes = append(prefixes, netip.PrefixFrom(addr, addr.BitLen()))
		}
	}
	return prefixes
}

// ReadCeiling reads the most that any sandbox may reach. It refuses a file that
// limits nothing, unless the file says so.
func ReadCeiling(path string, profile network.Profile) (network.Config, error) {
	source, err := os.Open(path)
	if err != nil {
		return network.Config{}, err
	}
	defer source.Close()
	file, err := Read(source, profile)
	config := file.Config
	switch {
	case err != nil:
		return config, err
	case file.Invalid != nil:
		return config, file.Invalid
	case file.HasIngress():
		return config, errors.New("a ceiling limits only outbound traffic; remove allowPublicTraffic, maskRequestHost and httpsPorts")
	case !decidesTheRest(config):
		return config, fmt.Errorf(`it limits nothing, because nothing is denied; add %q to denyOut, or write just {"denyOut": []} for no limit`, network.AllTraffic)
	}
	return config, profile.CheckCeiling(network.Config{}, config, network.Config{})
}

// decidesTheRest reports whether c says what happens to destinations that it does
// not allow. An empty denyOut beside an allowOut does not: that is how a template begins.
func decidesTheRest(c network.Config) bool {
	switch allow, deny := c.Egress.AllowOut, c.Egress.DenyOut; {
	case len(deny) > 0, c.AllowInternetAccess != nil && !*c.AllowInternetAccess:
		return true
	case deny != nil:
		return allow == nil
	default:
		return allow == nil && c.AllowInternetAccess != nil
	}
}

// IsBlank reports whether the file has nothing but space.
func (f File) IsBlank() bool { return len(bytes.TrimSpace(f.text)) == 0 }

// HasIngress reports whether the file has a setting for inbound traffic.
func (f File) HasIngress() bool {
	i := f.Config.Ingress
	return i.AllowPublicTraffic != nil || i.MaskRequestHost != "" || len(i.HTTPSPorts) > 0
}

// Locate replaces each field of f.Config with its place in the file, such as "line 3".
func (f File) Locate(problems []network.Problem) {
	for i, problem := range problems {
		var index int
		if f.Format == Create || f.Format == Response {
			problems[i].Field = "network." + problem.Field
		} else if _, err := fmt.Sscanf(problem.Field, "allowOut[%d]", &index); err == nil && index < len(f.lines) {
			problems[i].Field = fmt.Sprint("line ", f.lines[index])
		}
	}
}

// admit checks a config as a server would now, and gives each "for" its time.
func admit(config network.Config, profile network.Profile) (network.Config, error) {
	admission, err := profile.AdmitCreate(config, network.Config{}, time.Now())
	if err != nil {
		return config, err
	}
	return admission.Requested, nil
}

func invalid(code network.Code, message string) error {
	return &network.ValidationError{Problems: []network.Problem{{Code: code, Message: message}}}
}

// readText returns at most limit bytes. It converts the UTF-16 that Windows tools write.
func readText(source io.Reader, limit int64) ([]byte, error) {
	return io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), limit))
}
