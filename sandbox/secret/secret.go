// Package secret keeps each team's secrets, and gives their values to the header
// rules that name them as ${e2b.secrets.NAME}.
//
// A [Service] seals each value before it reaches the [Store]. Only
// [Service.Resolve], which the egress gateway calls, returns a value. Set
// e2bhttp.Options.Secrets to serve E2B's /secrets routes. A host that has its own
// vault does not need this package.
package secret

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/e2bnet/e2bnet/network"
)

// Errors of this package. Test for them with errors.Is. Invalid input gets a
// *network.ValidationError.
var (
	ErrNotFound    = errors.New("secret not found")
	ErrExists      = errors.New("secret exists already")
	ErrLimit       = errors.New("the team has too many secrets")
	ErrConflict    = errors.New("secret was changed by another writer")
	ErrUnavailable = errors.New("secret store is unavailable")
	// ErrUnreadable is for a record that is damaged, has a later format, or is
	// sealed with an unknown key. Such a secret is never sent, and can be deleted.
	ErrUnreadable = errors.New("secret record is unreadable")
)

// HostsKey is the metadata key that limits where a secret is sent. Its value is a
// comma-separated list such as "api.example.com, *.example.org". A restricted key can
// use only a secret that has it. A full key can send any other to any server.
const HostsKey = "e2bnet.hosts"

// format is the version of a Record's JSON that this package writes.
const format = 1

// Info describes a secret. It never holds the value.
type Info struct {
	// ID starts with "sec_".
	ID string `json:"id"`
	// Name is in lower case, and is unique in its team.
	Name string `json:"name"`
	// Version starts at 1, and each update adds 1. Only the latest value is kept.
	Version   int64             `json:"version"`
	Metadata  map[string]string `json:"metadata,omitempty"`
	CreatedAt time.Time         `json:"createdAt"`
	UpdatedAt time.Time         `json:"updatedAt"`
}

// Spec describes a secret to create or update.
type Spec struct {
	// Name has 1 to 128 letters, digits, '_' and '-', and is case-insensitive. For
	// an update, it may be the secret's ID instead.
	Name string
	// Value must be valid in an HTTP header, with no space at either end.
	Value network.Secret
	// Metadata is not secret. In an update, nil keeps the old metadata, and any
	// other map replaces it. [HostsKey] stays unless the map has a new value for it.
	Metadata map[string]string
}

// Record is a secret as a Store keeps it. Its JSON is a storage format that every
// later version reads.
type Record struct {
	// Format is the version of the record's JSON.
	Format int    `json:"format"`
	Team   string `json:"team"`
	Info
	// Revision counts writes, for compare-and-swap. Unlike Version, it also grows
	// when the value is sealed again.
	Revision int64 `json:"revision"`
	// Sealed is the encrypted value.
	Sealed []byte `json:"sealed"`
}

// label binds the sealed value to the fields that decide who may use it and where,
// so that an edit in the database cannot redirect it.
func (r *Record) label() string {
	label := "e2bnet secret\x00"
	for _, field := range []string{r.Team, r.ID, r.Name, r.Metadata[HostsKey]} {
		label += fmt.Sprintf("%d:%s", len(field), field)
	}
	return label
}

// checkReadable rejects a damaged record, and a later format, whose unknown fields
// might restrict the secret.
func (r *Record) checkReadable() error {
	switch {
	case r.Format > format:
		return fmt.Errorf("%w: %s has format %d, and this version reads up to %d; upgrade", ErrUnreadable, r.ID, r.Format, format)
	case len(r.Sealed) == 0:
		return fmt.Errorf("%w: %s is damaged; delete it and create it again", ErrUnreadable, r.ID)
	}
	return nil
}

func (r Record) clone() Record {
	r.Metadata, r.Sealed = maps.Clone(r.Metadata), append([]byte(nil), r.Sealed...)
	return r
}
