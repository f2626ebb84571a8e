package secret_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/e2bnet/e2bnet/internal/testkit/secretkit"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox/secret"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const team, host = "red", "api.example.com"

var errFault = errors.New("injected fault")

// hookStore counts calls of Get, and runs a hook between each read and its return.
type hookStore struct {
	secret.Store
	gets     atomic.Int64
	afterGet func(ctx context.Context, team string) error
}

func newStore() *hookStore { return &hookStore{Store: secret.NewMemoryStore()} }

func (s *hookStore) Get(ctx context.Context, team, idOrName string) (secret.Record, error) {
	s.gets.Add(1)
	r, err := s.Store.Get(ctx, team, idOrName)
	if s.afterGet != nil {
		if err := s.afterGet(ctx, team); err != nil {
			return secret.Record{}, err
		}
	}
	return r, err
}

// once runs step during the next Get only.
func (s *hookStore) once(step func()) {
	s.afterGet = func(context.Context, string) error { s.afterGet = nil; step(); return nil }
}

// replica is a Service whose helpers act for one team, and fail the test on an error.
type replica struct {
	*secret.Service
	t *testing.T
}

func newReplica(t *testing.T, store secret.Store, sealKeys ...string) replica {
	return replica{secretkit.New(secret.Options{Store: store, SealKeys: secretkit.Keys(sealKeys...)}), t}
}

func spec(name, value string) secret.Spec {
	return secret.Spec{Name: name, Value: network.NewSecret(value)}
}

func limited(name, value, hosts string) secret.Spec {
	s := spec(name, value)
	s.Metadata = map[string]string{secret.HostsKey: hosts}
	return s
}

func (r replica) create(s secret.Spec) secret.Info {
	r.t.Helper()
	info, err := r.Create(r.t.Context(), team, s)
	require.NoError(r.t, err)
	return info
}

func (r replica) update(s secret.Spec) secret.Info {
	r.t.Helper()
	info, err := r.Update(r.t.Context(), team, s)
	require.NoError(r.t, err)
	return info
}

func (r replica) value(name string) string {
	r.t.Helper()
	value, err := r.Resolve(r.t.Context(), team, host, secretkit.Placeholder(name))
	require.NoError(r.t, err)
	return value.Reveal()
}

func (r replica) resolveErr(team, host, name string) error {
	return errOf(r.Resolve(r.t.Context(), team, host, secretkit.Placeholder(name)))
}

func errOf[T any](_ T, err error) error { return err }
