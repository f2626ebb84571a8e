package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Query says which objects of one namespace a Cache holds.
type Query struct {
	Resource       schema.GroupVersionResource
	Namespace      string
	Labels, Fields string // selectors, which the API server applies
	// Omit has the paths of fields that need not take memory.
	Omit [][]string
	// Keys, if set, returns the keys under which Find returns an object.
	Keys func(*unstructured.Unstructured) []string
	// OnChange is called after an object is added, changed or deleted. It must not block.
	OnChange func(*unstructured.Unstructured)
}

// Cache follows objects through a watch. It keeps them while the API server is
// down. Callers must not change the objects that it returns.
type Cache struct {
	namespace string
	informer  cache.SharedIndexInformer
}

const byKey = "key"

// NewCache returns a Cache that is empty until it runs.
func (c *Client) NewCache(q Query) *Cache {
	resource := c.watches.Resource(q.Resource).Namespace(q.Namespace)
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			// With no version, the list is never older than a write that has returned.
			o.LabelSelector, o.FieldSelector, o.ResourceVersion = q.Labels, q.Fields, ""
			return resource.List(ctx, o)
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.LabelSelector, o.FieldSelector = q.Labels, q.Fields
			return resource.Watch(ctx, o)
		},
	}, &unstructured.Unstructured{}, 0, cache.Indexers{byKey: func(item any) ([]string, error) {
		if q.Keys == nil {
			return nil, nil
		}
		return q.Keys(asObject(item)), nil
	}})

	// These three fail only for an informer that has started.
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		if ctx.Err() == nil { // a watch that was stopped has not failed
			cache.DefaultWatchErrorHandler(ctx, r, err)
		}
	})
	_ = informer.SetTransform(func(item any) (any, error) {
		for _, path := range q.Omit {
			unstructured.RemoveNestedField(asObject(item).Object, path...)
		}
		return item, nil
	})
	changed := func(item any) { q.OnChange(asObject(item)) }
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: changed, UpdateFunc: func(_, item any) { changed(item) }, DeleteFunc: changed})
	return &Cache{q.Namespace, informer}
}

func asObject(item any) *unstructured.Unstructured {
	if missed, ok := item.(cache.DeletedFinalStateUnknown); ok {
		item = missed.Obj
	}
	object, _ := item.(*unstructured.Unstructured)
	return object
}

// Run watches until ctx ends.
func (c *Cache) Run(ctx context.Context) { c.informer.RunWithContext(ctx) }

// Wait returns once the Cache has been filled for the first time, or ctx has ended.
func (c *Cache) Wait(ctx context.Context) error {
	select {
	case <-c.informer.HasSyncedChecker().Done():
	case <-ctx.Done():
	}
	if c.informer.HasSynced() {
		return nil
	}
	return ctx.Err()
}

// Get returns nil if the Cache has no object with that name.
func (c *Cache) Get(name string) *unstructured.Unstructured {
	item, _, _ := c.informer.GetStore().GetByKey(c.namespace + "/" + name)
	return asObject(item)
}

// Find returns the objects that have a key of [Query.Keys].
func (c *Cache) Find(key string) (objects []*unstructured.Unstructured) {
	items, _ := c.informer.GetIndexer().ByIndex(byKey, key)
	for _, item := range items {
		objects = append(objects, asObject(item))
	}
	return objects
}
