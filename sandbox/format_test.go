package sandbox_test

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// The files in testdata/format1 stand for records in users' databases. They
// never change: a later format gets a folder of its own.

const format1SealKey = "the seal key of the format 1 fixtures"

// format1Record is what clear.json and sealed.json both say.
func format1Record() sandbox.Sandbox {
	no := false
	started := time.Date(2026, time.March, 4, 5, 6, 7, 123456000, time.UTC)
	return sandbox.Sandbox{
		Format: 1, ID: "k3v7q2m5x4c6b2n7d5fa", Owner: "équipe", KeyID: "5f0c1d9e-7a42-4b6c-9d13-2e8f6a4b0c75",
		TemplateID: "base", Metadata: map[string]string{"nul": "a\x00b", "名前": "<値>"}, RequestHash: "9c56cc51b374c3ba",
		Lifecycle: sandbox.Lifecycle{AutoPause: true, DiskOnly: true, AutoResume: true},
		State:     sandbox.Running, DiskOnly: true, Generation: 3, AppliedGeneration: 2,
		StartedAt: started, EndAt: started.Add(time.Hour), DueAt: started.Add(time.Minute),
		Instance: sandbox.Instance{
			Handle: "node-1/vm-2", Domain: "sandbox.example", Alias: "default", EnvdVersion: "0.5.13",
			EnvdToken: network.NewSecret("agent-token"), CPUCount: 2, MemoryMB: 512, DiskSizeMB: 1024,
		},
		Network: network.Config{
			AllowInternetAccess: &no,
			Egress: network.Egress{
				AllowOut: []string{"api.example.com", "203.0.113.0/24"}, DenyOut: []string{network.AllTraffic},
				DNSServers: []string{}, // none, where nil would open the default
				Rules: map[string][]network.Rule{"api.example.com": {{Transform: &network.Transform{
					Headers: map[string]network.Secret{"Authorization": network.NewSecret("Bearer header-value")},
				}}}},
				Proxy: &network.Proxy{
					Address: "proxy.example.com:1080", Username: "user", Password: network.NewSecret("proxy-password"),
					TLS: &network.ProxyTLS{Enabled: true, ServerName: "tls.example.com", CACert: "PEM"},
				},
			},
			Ingress: network.Ingress{AllowPublicTraffic: &no, MaskRequestHost: "localhost:${PORT}", HTTPSPorts: []int{8443}},
		},
	}
}

func readFormat1[T sandbox.Sandbox | []sandbox.Sandbox](t *testing.T, name string) (value T, text string) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "format1", name))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &value))
	return value, string(data)
}

// uncalledRuntime panics on any call: reading a record needs no Runtime.
type uncalledRuntime struct{ sandbox.Runtime }

func openFormat1(t *testing.T, stored sandbox.Sandbox, key string) (sandbox.Sandbox, error) {
	t.Helper()
	store := sandbox.NewMemoryStore()
	_, err := store.Create(context.Background(), stored)
	require.NoError(t, err)
	service, err := sandbox.NewService(sandbox.Options{
		Store: store, Runtime: uncalledRuntime{}, Profile: network.E2B(), SealKeys: []network.Secret{network.NewSecret(key)},
	})
	require.NoError(t, err)
	sb, err := service.Get(context.Background(), sandbox.Ref{Owner: stored.Owner, ID: stored.ID})
	sb.Version = ""
	return sb, err
}

func TestFormat1RecordsOpen(t *testing.T) {
	for _, name := range []string{"clear.json", "sealed.json"} {
		t.Run(name, func(t *testing.T) {
			stored, _ := readFormat1[sandbox.Sandbox](t, name)
			got, err := openFormat1(t, stored, format1SealKey)
			require.NoError(t, err)
			require.Equal(t, format1Record(), got)
		})
	}
}

func TestFormat1RecoveryOpensAndARefusalOfItsNetworkDeniesEverything(t *testing.T) {
	for _, name := range []string{"recovery.json", "recovery-sealed.json"} {
		t.Run(name, func(t *testing.T) {
			stored, _ := readFormat1[sandbox.Sandbox](t, name)
			got, err := openFormat1(t, stored, format1SealKey)
			require.NoError(t, err)
			require.Equal(t, sandbox.Recovery{
				Failures: 3, RetryAt: got.StartedAt.Add(time.Minute), RestoredFrom: 2, Refused: true, Recheck: true,
				Fallbacks:     map[int64]network.Secret{1: network.NewSecret(`{"egress":{"denyOut":["198.51.100.1"]}}`)},
				ReservedUntil: got.StartedAt.Add(2 * time.Minute), Stopped: true, KeyGone: true,
			}, got.Recovery)

			onPlatform(t, func(t *testing.T, p *platform) {
				ref := p.create(func(s *sandbox.Spec) { s.ID, s.Owner = got.ID, got.Owner })
				p.rewrite(ref, func(sb *sandbox.Sandbox) {
					got.Version, got.DueAt = sb.Version, got.Recovery.RetryAt
					*sb = got
				})
				p.once(sandboxtest.CallApplyNetwork, func() error { return &network.ValidationError{} })
				p.reconcileAfter(time.Until(got.DueAt))
				require.Equal(t, []string{network.AllTraffic}, p.enforced(ref), "its client may have been told that it is stored")
			})
		})
	}
}

func TestFormat1StatesKeepTheirNames(t *testing.T) {
	records, _ := readFormat1[[]sandbox.Sandbox](t, "states.json")
	var states []sandbox.State
	for _, sb := range records {
		states = append(states, sb.State)
	}
	require.Equal(t, []sandbox.State{
		sandbox.Starting, sandbox.Running, sandbox.Pausing, sandbox.Paused, sandbox.Resuming, sandbox.Stopping,
	}, states)
}

func TestFormat1RecordThatCannotBeReadWholeIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		key, message string
		change       func(*sandbox.Sandbox)
	}{
		"wrong key":      {format1SealKey + "?", "add that key", func(*sandbox.Sandbox) {}},
		"damaged":        {format1SealKey, "damaged", func(sb *sandbox.Sandbox) { sb.Sealed[len(sb.Sealed)/2] ^= 1 }},
		"cut short":      {format1SealKey, "damaged", func(sb *sandbox.Sandbox) { sb.Sealed = sb.Sealed[:10] }},
		"another record": {format1SealKey, "another record's", func(sb *sandbox.Sandbox) { sb.ID = "other" }},
		"later format":   {format1SealKey, "upgrade", func(sb *sandbox.Sandbox) { sb.Format = 1000 }},
	} {
		t.Run(name, func(t *testing.T) {
			stored, _ := readFormat1[sandbox.Sandbox](t, "sealed.json")
			c.change(&stored)
			got, err := openFormat1(t, stored, c.key)
			require.ErrorIs(t, err, sandbox.ErrUnreadable)
			require.ErrorContains(t, err, c.message)
			require.Zero(t, got)
		})
	}
}

// This follows docs/operating.md, and uses none of the package's own code.
func TestFormat1SealedBytesAreAsDocumented(t *testing.T) {
	stored, _ := readFormat1[sandbox.Sandbox](t, "sealed.json")
	derive := func(text string) []byte {
		mac := hmac.New(sha256.New, []byte(format1SealKey))
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	keyID, nonce, ciphertext := stored.Sealed[:8], stored.Sealed[8:20], stored.Sealed[20:]
	require.Equal(t, derive("e2bnet seal key id")[:8], keyID)
	block, err := aes.NewCipher(derive("e2bnet seal\x00" + stored.ID))
	require.NoError(t, err)
	gcm, err := cipher.NewGCM(block)
	require.NoError(t, err)
	plain, err := gcm.Open(nil, nonce, ciphertext, nil)
	require.NoError(t, err)
	require.JSONEq(t, `{
		"rules": {"api.example.com": [{"transform": {"headers": {"Authorization": "Bearer header-value"}}}]},
		"proxyPassword": "proxy-password", "envdToken": "agent-token"}`, string(plain))
}
