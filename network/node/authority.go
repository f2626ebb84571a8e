package node

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/e2bnet/e2bnet/network/egress"
)

// A guest that starts between these times before a CA expires trusts the next one too.
const renewBefore, switchBefore = 365 * 24 * time.Hour, 24 * time.Hour

type authority struct {
	mu      sync.Mutex
	cas     []*tls.Certificate // the first signs
	renewed bool               // by the Node, since the host gave none
}

// A storedCA is in DER.
type storedCA struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
}

// CACert returns, as PEM, the certificates that guests must trust for header rules
// and request entries. Call it for each new guest.
//
// The Node's own CA lasts ten years. In its last year CACert also has the next CA,
// which signs from the last day.
func (n *Node) CACert() []byte {
	n.authority.mu.Lock()
	defer n.authority.mu.Unlock()
	var bundle []byte
	for _, ca := range n.authority.cas {
		for _, der := range ca.Certificate {
			bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
		}
	}
	return bundle
}

// SetCA replaces the CA with the host's own, with no restart. Guests must already
// trust it. It is not saved, so give it to the next Start too.
func (n *Node) SetCA(ca *tls.Certificate) error {
	n.authority.mu.Lock()
	defer n.authority.mu.Unlock()
	if err := n.gateway.SetCA(ca); err != nil {
		return fmt.Errorf("node: %w", err)
	}
	n.authority.cas, n.authority.renewed = []*tls.Certificate{ca}, false
	return nil
}

// loadCA returns the CA to sign with: the host's, the saved one or a new one.
func (n *Node) loadCA(own *tls.Certificate) (*tls.Certificate, error) {
	a := &n.authority
	if own != nil {
		a.cas = []*tls.Certificate{own}
		return own, nil
	}
	saved, err := load[[]storedCA](n.state, caFile)
	for _, ca := range saved {
		leaf, badCertificate := x509.ParseCertificate(ca.Certificate)
		key, badKey := x509.ParsePKCS8PrivateKey(ca.Key)
		if err = errors.Join(badCertificate, badKey); err == nil {
			a.cas = append(a.cas, &tls.Certificate{Certificate: [][]byte{ca.Certificate}, PrivateKey: key, Leaf: leaf})
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		n.logger.Error("node: cannot restore the CA; running guests must be given the new one", "err", err)
	}
	a.renewed = true
	if err := a.renew(n.state, time.Now()); err != nil {
		return nil, fmt.Errorf("make a CA: %w", err)
	}
	return a.cas[0], nil
}

func (n *Node) renewCA(now time.Time) error {
	a := &n.authority
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.renewed {
		return nil
	}
	signer := a.cas[0]
	if err := a.renew(n.state, now); err != nil || a.cas[0] == signer {
		return err
	}
	return n.gateway.SetCA(a.cas[0])
}

// renew drops the CAs that are about to expire, and adds the next one when it is due.
func (a *authority) renew(state *stateDir, now time.Time) error {
	cas := slices.DeleteFunc(slices.Clone(a.cas), func(ca *tls.Certificate) bool { return ca.Leaf.NotAfter.Sub(now) < switchBefore })
	if len(cas) == 0 || len(cas) == 1 && cas[0].Leaf.NotAfter.Sub(now) < renewBefore {
		next, err := egress.NewCA()
		if err != nil {
			return err
		}
		cas = append(cas, next)
	}
	if slices.Equal(cas, a.cas) {
		return nil
	}
	saved := make([]storedCA, len(cas))
	for i, ca := range cas {
		key, err := x509.MarshalPKCS8PrivateKey(ca.PrivateKey)
		if err != nil {
			return err
		}
		saved[i] = storedCA{ca.Certificate[0], key}
	}
	if err := save(state, caFile, saved); err != nil {
		return err
	}
	a.cas = cas
	return nil
}
