package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/internal/seal"
)

// sealer moves a record's secrets into Sandbox.Sealed, as encrypted JSON, and back.
type sealer struct{ ring seal.Ring }

type secrets struct {
	Rules         map[string][]network.Rule `json:"rules,omitzero"`
	ProxyPassword network.Secret            `json:"proxyPassword,omitzero"`
	EnvdToken     network.Secret            `json:"envdToken,omitzero"`
	Fallbacks     map[int64]network.Secret  `json:"fallbacks,omitzero"`
}

func newSealer(keys []network.Secret) (sealer, error) {
	ring, err := seal.NewRing(keys)
	if err != nil {
		return sealer{}, fmt.Errorf("sandbox: %w", err)
	}
	return sealer{ring}, nil
}

func sealLabel(sandboxID string) string { return "e2bnet seal\x00" + sandboxID }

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
	if len(s.ring) == 0 || !some || sb.stillSealed() {
		return nil
	}
	plain, err := jsonscan.Marshal(found)
	if err != nil {
		return err
	}
	sealed, err := s.ring.Seal(sealLabel(sb.ID), plain)
	if err != nil {
		return err
	}
	secrets{}.putInto(sb)
	sb.Sealed = sealed
	return nil
}

func (s sealer) open(sb *Sandbox) error {
	if len(sb.Sealed) == 0 {
		return nil
	}
	var found secrets
	switch plain, err := s.ring.Open(sealLabel(sb.ID), sb.Sealed); {
	case errors.Is(err, seal.ErrUnknownKey):
		return fmt.Errorf("%w: %s %w", ErrUnreadable, sb.ID, err)
	case err != nil, json.Unmarshal(plain, &found) != nil:
		return fmt.Errorf("%w: the sealed secrets of %s are damaged, or another record's", ErrUnreadable, sb.ID)
	}
	found.putInto(sb)
	sb.Sealed = nil
	return nil
}

// isCurrent reports whether a stored record is as seal would write it now.
func (s sealer) isCurrent(stored *Sandbox) bool {
	_, inClear := secretsOf(stored)
	return len(s.ring) == 0 || s.ring.IsCurrent(stored.Sealed) || len(stored.Sealed) == 0 && !inClear
}
