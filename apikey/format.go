package apikey

import "fmt"

// The versions of a Key's JSON. Earlier releases refuse a format that they do not
// know, so they cannot mistake a restricted key for a full one.
const (
	plainFormat      = 1
	restrictedFormat = 2 // adds Scope and ExpiresAt
	latestFormat     = restrictedFormat
)

// lowestFormat ignores LastUsed, which a reader can drop without granting access.
func (k Key) lowestFormat() int {
	if k.Scope != "" || !k.ExpiresAt.IsZero() {
		return restrictedFormat
	}
	return plainFormat
}

// checkFormat rejects a record of a later format, whose unknown fields might restrict the key.
func (k Key) checkFormat() error {
	if k.Format > latestFormat {
		return fmt.Errorf("apikey: key %s has format %d, and this version reads up to %d; upgrade", k.ID, k.Format, latestFormat)
	}
	return nil
}

// checkRestrictions rejects a key unless this version can enforce all that restricts it.
func (k Key) checkRestrictions() error {
	if err := k.checkFormat(); err != nil {
		return err
	}
	if k.Format > k.lowestFormat() || !k.Scope.known() {
		return fmt.Errorf("apikey: key %s has a restriction that this version does not know, or that the Store dropped; upgrade, or replace the key", k.ID)
	}
	return nil
}
