// Package hookstore wraps stores, so that tests can inject faults and stage races.
package hookstore

import (
	"context"
	"iter"

	"github.com/e2bnet/e2bnet/apikey"
	"github.com/e2bnet/e2bnet/sandbox"
)

// Call is one call of a store. Sandbox is set for the writes of a record.
type Call struct {
	Method  string
	Sandbox sandbox.Sandbox
}

// Hook runs in place of a call, and do makes the call itself.
type Hook func(call Call, do func() error) error

func (h Hook) run(call Call, do func() error) error {
	if h == nil {
		return do()
	}
	return h(call, do)
}

func result[T string | []string | sandbox.Sandbox | apikey.Key | []apikey.Key](h Hook, call Call, do func() (T, error)) (value T, err error) {
	err = h.run(call, func() (err error) {
		value, err = do()
		return err
	})
	return value, err
}

// Sandboxes is a sandbox.Store with a Hook.
type Sandboxes struct {
	Inner sandbox.Store
	Hook  Hook
}

// Create calls the Hook.
func (s *Sandboxes) Create(ctx context.Context, sb sandbox.Sandbox) (string, error) {
	return result(s.Hook, Call{"Create", sb}, func() (string, error) { return s.Inner.Create(ctx, sb) })
}

// Get calls the Hook.
func (s *Sandboxes) Get(ctx context.Context, id string) (sandbox.Sandbox, error) {
	return result(s.Hook, Call{Method: "Get"}, func() (sandbox.Sandbox, error) { return s.Inner.Get(ctx, id) })
}

// Update calls the Hook.
func (s *Sandboxes) Update(ctx context.Context, sb sandbox.Sandbox) (string, error) {
	return result(s.Hook, Call{"Update", sb}, func() (string, error) { return s.Inner.Update(ctx, sb) })
}

// Delete calls the Hook.
func (s *Sandboxes) Delete(ctx context.Context, id string) error {
	return s.Hook.run(Call{Method: "Delete"}, func() error { return s.Inner.Delete(ctx, id) })
}

// List calls the Hook before the first record.
func (s *Sandboxes) List(ctx context.Context, scan sandbox.Scan) iter.Seq2[sandbox.Sandbox, error] {
	if err := s.Hook.run(Call{Method: "List"}, func() error { return nil }); err != nil {
		return func(yield func(sandbox.Sandbox, error) bool) { yield(sandbox.Sandbox{}, err) }
	}
	return s.Inner.List(ctx, scan)
}

// OwnsAtLeast skips the Hook, because every create calls it.
func (s *Sandboxes) OwnsAtLeast(ctx context.Context, owner string, n int) (bool, error) {
	return s.Inner.OwnsAtLeast(ctx, owner, n)
}

// Owners calls the Hook.
func (s *Sandboxes) Owners(ctx context.Context, after string, limit int) ([]string, error) {
	return result(s.Hook, Call{Method: "Owners"}, func() ([]string, error) { return s.Inner.Owners(ctx, after, limit) })
}

// Keys is an apikey.Store with a Hook.
type Keys struct {
	Inner apikey.Store
	Hook  Hook
}

// Create calls the Hook.
func (k *Keys) Create(ctx context.Context, key apikey.Key) error {
	return k.Hook.run(Call{Method: "Create"}, func() error { return k.Inner.Create(ctx, key) })
}

// Get calls the Hook.
func (k *Keys) Get(ctx context.Context, id string) (apikey.Key, error) {
	return result(k.Hook, Call{Method: "Get"}, func() (apikey.Key, error) { return k.Inner.Get(ctx, id) })
}

// GetByHash calls the Hook.
func (k *Keys) GetByHash(ctx context.Context, hash string) (apikey.Key, error) {
	return result(k.Hook, Call{Method: "GetByHash"}, func() (apikey.Key, error) { return k.Inner.GetByHash(ctx, hash) })
}

// Delete calls the Hook.
func (k *Keys) Delete(ctx context.Context, id string) error {
	return k.Hook.run(Call{Method: "Delete"}, func() error { return k.Inner.Delete(ctx, id) })
}

// List calls the Hook.
func (k *Keys) List(ctx context.Context, team string) ([]apikey.Key, error) {
	return result(k.Hook, Call{Method: "List"}, func() ([]apikey.Key, error) { return k.Inner.List(ctx, team) })
}

// Update skips the Hook, because any request may call it to store LastUsed.
func (k *Keys) Update(ctx context.Context, id string, change func(*apikey.Key) error) (apikey.Key, error) {
	return k.Inner.Update(ctx, id, change)
}

// Failing returns a Hook that fails every call of one method, or of all for "".
func Failing(method string, err error) Hook {
	return func(call Call, do func() error) error {
		if method == "" || call.Method == method {
			return err
		}
		return do()
	}
}
