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

// Key is the record of an API key. It never holds the key's token. Its JSON is
// a storage format that every later version reads.
type Key struct {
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

	// Scope limits what the key may do. Empty means full access to its team.
	Scope Scope `json:"scope,omitzero"`
	// ExpiresAt is when the key stops working. Zero means never.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	// LastUsed is when the key was last authenticated, to within about a minute.
	// It is zero until then.
	LastUsed time.Time `json:"lastUsed,omitzero"`
}

// Scope names a subset of the API. Later versions may add more.
type Scope string

// ScopeSandboxes is for a key that uses sandboxes, but manages no keys or secrets.
const ScopeSandboxes Scope = "sandboxes"

func (s Scope) known() bool { return s == "" || s == ScopeSandboxes }

// MayManage reports whether k may create, list, rename and delete a team's keys:
// its own team's, or any team's if it is the admin key. A key with a Scope may not.
func (k Key) MayManage(team string) bool { return k.Scope == "" && (k.Team == team || k.ID == AdminID) }

// expired is false for a later format, whose rules for expiry may differ.
func (k Key) expired() bool {
	return k.Format <= latestFormat && !k.ExpiresAt.IsZero() && !time.Now().Before(k.ExpiresAt)
}

// storedTime rounds down to the precision of the stored format.
func storedTime(t time.Time) time.Time { return t.UTC().Truncate(time.Microsecond) }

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
