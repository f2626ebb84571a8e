package main

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
)

// getObject returns nil if there is none.
func getObject(ctx context.Context, in dynamic.ResourceInterface, name string) (*unstructured.Unstructured, error) {
	object, err := in.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// deleteObject returns a conflict if the object has changed since it was read.
func deleteObject(ctx context.Context, in dynamic.ResourceInterface, object *unstructured.Unstructured) error {
	unchanged := &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}
	err := in.Delete(ctx, object.GetName(), metav1.DeleteOptions{Preconditions: unchanged})
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	return fmt.Errorf("delete %s: %w", object.GetName(), err)
}

// reference makes Kubernetes delete an object together with the Sandbox.
func (sb record) reference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: sb.resource.GetAPIVersion(), Kind: sb.resource.GetKind(), Name: sb.resource.GetName(), UID: sb.resource.GetUID()}
}

// ownedByAnother reports whether an object has owners, and the Sandbox is not among them.
func (sb record) ownedByAnother(object *unstructured.Unstructured) bool {
	owners := object.GetOwnerReferences()
	return len(owners) > 0 && !slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return owner.UID == sb.resource.GetUID() })
}
