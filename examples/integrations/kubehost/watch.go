package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/sandbox"
)

// watch returns a cache, which run fills. It checks the resource now, because later
// a missing definition would look like a missing sandbox.
func (h *host) watch(ctx context.Context, q kube.Query) (*kube.Cache, error) {
	if _, err := h.resource(q.Resource).List(ctx, metav1.ListOptions{Limit: 1, LabelSelector: q.Labels}); err != nil {
		return nil, fmt.Errorf("list %s: %w; check that the cluster defines the resource, and that this account may use it", q.Resource.GroupResource(), err)
	}
	q.Namespace = h.namespace
	cache := h.client.NewCache(q)
	h.caches = append(h.caches, cache)
	return cache, nil
}

// run repairs what a crash, a failed write, an edit or a new pod has left out of
// date, until ctx ends. It is safe on every replica at once.
func (h *host) run(ctx context.Context) {
	var watches sync.WaitGroup
	defer watches.Wait()
	for _, cache := range h.caches {
		watches.Go(func() { cache.Run(ctx) })
	}
	for _, cache := range h.caches {
		_ = cache.Wait(ctx) // it fails only when ctx ends
	}
	h.work.Run(ctx, func(ctx context.Context, name string) error {
		// The watches only find work. They may be behind, so repair reads again.
		resource := h.sandboxCache.Get(name)
		if resource == nil {
			return nil
		}
		if sb, err := h.newRecord(resource, h.enforcer.cachedObject(name)); err == nil && sb.doubt == nil && !sb.outdated() && h.enforcer.settled(sb) {
			return nil
		}
		return h.repair(ctx, name)
	})
}

// repair returns an error for a record that it cannot trust, so that the operator hears of it.
func (h *host) repair(ctx context.Context, name string) error {
	sb, err := h.enforcer.apply(ctx, name)
	if err == nil && sb.outdated() {
		err = h.save(ctx, sb, nil)
	}
	if errors.Is(err, sandbox.ErrNotFound) || apierrors.IsConflict(err) { // the watch reports that change
		return nil
	}
	return errors.Join(err, sb.doubt)
}
