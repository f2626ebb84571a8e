// Package apikey issues and checks API keys in E2B's format, and makes sure
// that a deleted key leaves no sandbox behind.
//
// A [Service] keeps hashes of keys in a [Store]. A [Fence] catches a key that is
// deleted after a create was authenticated but before it finished. The Fence also
// works alone, for hosts that have their own keys.
package apikey

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Errors of this package. Test for them with errors.Is.
var (
	ErrNotFound    = errors.New("API key not found")
	ErrExists      = errors.New("API key exists already")
	ErrInvalid     = errors.New("invalid API key")
	ErrRevoked     = errors.New("API key has been deleted")
	ErrForbidden   = errors.New("API key may not do that")
	ErrUnavailable = errors.New("API key store is unavailable")
	// ErrUnreadable is for a key whose record is damaged. The key grants no
	// access, but it still exists, keeps its sandboxes, and can be deleted.
	ErrUnreadable = errors.New("API key record is unreadable")
)

// The admin key's identity is fixed, so that replicas agree on it and its
// sandboxes survive a rotation of the key.
const (
	AdminID   = "00000000-0000-4000-8000-000000000001"
	AdminTeam = "admin"
)

// format is the version of a Key's JSON that this package writes.
const format = 1

// Key is the record of an API key. It never holds the key's token. Its JSON is
// a storage format that every later version reads.
type Key struct {
	_ [0]func() // not comparable, so that fields of any type can be added

	// Format is the version of the record's JSON. The Service sets it.
	Format int `json:"format"`
	// ID is a UUID.
	ID   string `json:"id"`
	Team string `json:"team"`
	Name string `json:"name"`
	// Hash is the [Hash] of the token.
	Hash      string    `json:"hash"`
	Mask      Mask      `json:"mask"`
	CreatedAt time.Time `json:"createdAt"`
}

// Mask is enough of a token for its owner to recognize it.
type Mask struct {
	// First and Last are the first two and last four digits.
	First string `json:"first"`
	Last  string `json:"last"`
}

const (
	tokenPrefix = "e2b_"
	tokenBytes  = 20
)

// NewToken returns a random token in E2B's format: "e2b_" and 40 hex digits.
func NewToken() string { return tokenPrefix + hex.EncodeToString(random(tokenBytes)) }

// Hash returns the form in which a token is stored: its SHA-256 in hex,
// ignoring surrounding space. A token is 160 random bits, so a slow hash would
// add nothing.
func Hash(token string) string {
	sum := sha256.Sum256([]byte(strings.TrimSpace(token)))
	return hex.EncodeToString(sum[:])
}

func maskOf(token string) Mask {
	// Cloned, or the mask would keep the whole token in memory.
	digits := token[len(tokenPrefix):]
	return Mask{First: strings.Clone(digits[:2]), Last: strings.Clone(digits[len(digits)-4:])}
}

func newUUID() string {
	b := random(16)
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80 // version 4, variant 1
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}
