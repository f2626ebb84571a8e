package sandbox

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/e2bnet/e2bnet/network"
)

const (
	minSealKeyBytes = 32
	sealKeyIDBytes  = 8
)

// sealer encrypts a record's secrets with its first key and decrypts with any.
//
// Sandbox.Sealed is a key's ID, a 12-byte nonce, and the AES-256-GCM ciphertext
// of secrets as JSON. Each sandbox has an AES key of its own, derived from its
// ID, so sealed bytes open in no other record and nonces stay few for each key.
type sealer []sealKey

type sealKey struct {
	id     []byte
	secret network.Secret
}

type secrets struct {
	Rules         map[string][]network.Rule `json:"rules,omitzero"`
	ProxyPassword network.Secret            `json:"proxyPassword,omitzero"`
	EnvdToken     network.Secret            `json:"envdToken,omitzero"`
	Fallbacks     map[int64]network.Secret  `json:"fallbacks,omitzero"`
}

func newSealer(keys []network.Secret) (sealer, error) {
	var s sealer
	for i, secret := range keys {
		if n := len(secret.Reveal()); n < minSealKeyBytes {
			return nil, fmt.Errorf("sandbox: Options.SealKeys[%d] has %d bytes; give at least %d random ones", i, n, minSealKeyBytes)
		}
		key := sealKey{secret: secret}
		key.id = key.derive("e2bnet seal key id")[:sealKeyIDBytes]
		s = append(s, key)
	}
	return s, nil
}

func (k sealKey) derive(purpose string) []byte {
	mac := hmac.New(sha256.New, []byte(k.secret.Reveal()))
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}

func (k sealKey) cipherFor(sandboxID string) (cipher.AEAD, error) {
	block, err := aes.NewCipher(k.derive("e2bnet seal\x00" + sandboxID))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func secretsOf(sb *Sandbox) (found secrets, some bool) {
	found = secrets{Rules: sb.Network.Egress.Rules, EnvdToken: sb.Instance.EnvdToken, Fallbacks: sb.Recovery.Fallbacks}
	if proxy := sb.Network.Egress.Proxy; proxy != nil {
		found.ProxyPassword = proxy.Password
	}
	return found, len(found.Rules) > 0 || len(found.Fallbacks) > 0 || !found.ProxyPassword.IsZero() || !found.EnvdToken.IsZero()
}

// putInto copies each struct that it edits: the record's pointers may be shared,
// and the fields that are not secret must survive.
func (s secrets) putInto(sb *Sandbox) {
	sb.Network.Egress.Rules, sb.Instance.EnvdToken, sb.Recovery.Fallbacks = s.Rules, s.EnvdToken, s.Fallbacks
	if sb.Network.Egress.Proxy != nil {
		proxy := *sb.Network.Egress.Proxy
		proxy.Password = s.ProxyPassword
		sb.Network.Egress.Proxy = &proxy
	}
}

func (s sealer) seal(sb *Sandbox) error {
	found, some := secretsOf(sb)
	if len(s) == 0 || !some || sb.stillSealed() {
		return nil
	}
	plain, err := json.Marshal(found)
	if err != nil {
		return err
	}
	aead, err := s[0].cipherFor(sb.ID)
	if err != nil {
		return err
	}
	secrets{}.putInto(sb)
	sb.Sealed = aead.Seal(bytes.Clone(s[0].id), nil, plain, nil)
	return nil
}

func (s sealer) open(sb *Sandbox) error {
	if len(sb.Sealed) == 0 {
		return nil
	}
	for _, key := range s {
		ciphertext, ours := bytes.CutPrefix(sb.Sealed, key.id)
		if !ours {
			continue
		}
		aead, err := key.cipherFor(sb.ID)
		if err != nil {
			return err
		}
		var found secrets
		if plain, err := aead.Open(nil, nil, ciphertext, nil); err != nil || json.Unmarshal(plain, &found) != nil {
			return fmt.Errorf("%w: the sealed secrets of %s are damaged, or another record's", ErrUnreadable, sb.ID)
		}
		found.putInto(sb)
		sb.Sealed = nil
		return nil
	}
	return fmt.Errorf("%w: %s is sealed with a key that is not in Options.SealKeys; add that key", ErrUnreadable, sb.ID)
}

// isCurrent reports whether a stored record is as seal would write it now.
func (s sealer) isCurrent(stored *Sandbox) bool {
	_, inClear := secretsOf(stored)
	return len(s) == 0 || bytes.HasPrefix(stored.Sealed, s[0].id) || len(stored.Sealed) == 0 && !inClear
}
