package secret

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/internal/hostlist"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// These limits are E2B's.
const (
	maxNameBytes          = 128
	maxMetadataEntries    = 32
	maxMetadataKeyBytes   = 128
	maxMetadataValueBytes = 1024
	maxMetadataBytes      = 8192
)

const (
	idPrefix       = "sec_"
	nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
)

// canonical returns an ID or name as it is stored, or "" if no secret can have it.
func canonical(idOrName string) string {
	idOrName = strings.TrimSpace(idOrName)
	if len(idOrName) > maxNameBytes || strings.Trim(idOrName, nameCharacters) != "" {
		return ""
	}
	return strings.ToLower(idOrName)
}

type problems []network.Problem

func (p *problems) addf(field string, code network.Code, format string, args ...any) {
	*p = append(*p, network.Problem{Field: field, Code: code, Message: fmt.Sprintf(format, args...)})
}

func (p *problems) err() error {
	if len(*p) == 0 {
		return nil
	}
	return &network.ValidationError{Problems: *p}
}

// checkName does not quote the name, because a caller may have swapped it with the value.
func (p *problems) checkName(name string) {
	name = strings.TrimSpace(name)
	switch rest := strings.TrimLeft(name, nameCharacters); {
	case name == "":
		p.addf("name", network.CodeRequired, `is missing; give the secret a name, such as "github-token"`)
	case rest != "":
		character, _ := utf8.DecodeRuneInString(rest)
		p.addf("name", network.CodeInvalid, "has the character %+q; use only letters, digits, '_' and '-'", character)
	case len(name) > maxNameBytes:
		p.addf("name", network.CodeLimit, "has %d characters; use at most %d", len(name), maxNameBytes)
	case strings.HasPrefix(canonical(name), idPrefix):
		p.addf("name", network.CodeInvalid, "starts with %q, which is reserved for IDs; choose another name", idPrefix)
	}
}

func (p *problems) checkValue(secret network.Secret, maxBytes int) {
	switch value := secret.Reveal(); {
	case value == "":
		p.addf("value", network.CodeRequired, "is missing or empty; check where the value comes from")
	case len(value) > maxBytes:
		p.addf("value", network.CodeLimit, "has %d bytes; use at most %d", len(value), maxBytes)
	case strings.TrimSpace(value) != value:
		p.addf("value", network.CodeInvalid, "starts or ends with a space or line break, which a header cannot carry; trim it")
	case strings.HasPrefix(value, "\ufeff"):
		p.addf("value", network.CodeInvalid, "starts with a byte order mark, which a text editor may have added; remove it")
	case strings.Contains(value, "\ufffd"):
		p.addf("value", network.CodeInvalid, "has the replacement character U+FFFD, so it was damaged by a change of encoding; copy it again, or encode it as base64")
	case !httpguts.ValidHeaderFieldValue(value):
		p.addf("value", network.CodeInvalid, "has a line break or control character, which a header cannot carry; remove it, or encode the value as base64")
	}
}

// checkMetadata reports only the first problem.
func (p *problems) checkMetadata(metadata map[string]string) {
	before := len(*p)
	p.checkMetadataSize(metadata)
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if len(*p) > before {
			return
		}
		switch field, value := metadataField(key), metadata[key]; {
		case !utf8.ValidString(key) || !utf8.ValidString(value):
			p.addf(field, network.CodeInvalid, "is not valid UTF-8; encode it as base64")
		case key == HostsKey:
			if _, err := hostlist.Parse(value); err != nil {
				p.addf(field, network.CodeInvalid, "%v", err)
			}
		case resemblesHostsKey(key, value):
			p.addf(field, network.CodeUnknownField, "would not limit where the secret is sent; write %q, or choose a key that is less like it", HostsKey)
		}
	}
}

func (p *problems) checkMetadataSize(metadata map[string]string) {
	if len(metadata) > maxMetadataEntries {
		p.addf("metadata", network.CodeLimit, "has %d entries; use at most %d", len(metadata), maxMetadataEntries)
		return
	}
	total := 0
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		value := metadata[key]
		switch total += len(key) + len(value); {
		case len(key) > maxMetadataKeyBytes:
			p.addf(metadataField(key), network.CodeLimit, "the key has %d bytes; use at most %d", len(key), maxMetadataKeyBytes)
		case len(value) > maxMetadataValueBytes:
			p.addf(metadataField(key), network.CodeLimit, "has %d bytes; use at most %d", len(value), maxMetadataValueBytes)
		case total > maxMetadataBytes:
			p.addf("metadata", network.CodeLimit, "has more than %d bytes of keys and values; use fewer", maxMetadataBytes)
		default:
			continue
		}
		return
	}
}

func metadataField(key string) string { return "metadata[" + quote.Short(key) + "]" }
