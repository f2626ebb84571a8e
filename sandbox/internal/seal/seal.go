// Package seal encrypts stored secrets with a ring of keys that can be rotated.
//
// Sealed bytes are a key's ID, a 12-byte nonce, and AES-256-GCM ciphertext. The
// AES key is derived from a label that names the record, so sealed bytes open in
// no other record, and few nonces are used with each AES key.
package seal

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/e2bnet/e2bnet/network"
)

const (
	minKeyBytes = 32
	keyIDBytes  = 8
)

// The errors of Open. Each finishes a sentence that begins with the record's name.
var (
	ErrUnknownKey = errors.New("is sealed with a key that is not in Options.SealKeys; add that key")
	ErrDamaged    = errors.New("has sealed bytes that are damaged, or another record's")
)

// Ring is a list of keys. The first key encrypts; any key decrypts.
type Ring []key

type key struct {
	id     []byte
	secret network.Secret
}

// NewRing checks the keys of an option named SealKeys.
func NewRing(secrets []network.Secret) (Ring, error) {
	var ring Ring
	for i, secret := range secrets {
		if n := len(secret.Reveal()); n < minKeyBytes {
			return nil, fmt.Errorf("Options.SealKeys[%d] has %d bytes; give at least %d random ones", i, n, minKeyBytes)
		}
		k := key{secret: secret}
		k.id = k.derive("e2bnet seal key id")[:keyIDBytes]
		ring = append(ring, k)
	}
	return ring, nil
}

func (k key) derive(label string) []byte {
	mac := hmac.New(sha256.New, []byte(k.secret.Reveal()))
	mac.Write([]byte(label))
	return mac.Sum(nil)
}

func (k key) cipherFor(label string) (cipher.AEAD, error) {
	block, err := aes.NewCipher(k.derive(label))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal encrypts plain for the record that label names. The ring must not be empty.
func (r Ring) Seal(label string, plain []byte) ([]byte, error) {
	aead, err := r[0].cipherFor(label)
	if err != nil {
		return nil, err
	}
	return aead.Seal(bytes.Clone(r[0].id), nil, plain, nil), nil
}

// Open decrypts what Seal returned for the same label.
func (r Ring) Open(label string, sealed []byte) ([]byte, error) {
	for _, k := range r {
		ciphertext, ours := bytes.CutPrefix(sealed, k.id)
		if !ours {
			continue
		}
		aead, err := k.cipherFor(label)
		if err != nil {
			return nil, err
		}
		plain, err := aead.Open(nil, nil, ciphertext, nil)
		if err != nil {
			return nil, ErrDamaged
		}
		return plain, nil
	}
	return nil, ErrUnknownKey
}

// IsCurrent reports whether the first key sealed these bytes. The ring must not be empty.
func (r Ring) IsCurrent(sealed []byte) bool { return bytes.HasPrefix(sealed, r[0].id) }
