package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

// competitors are the TrafficPolicies that OpenKruise created from the network of
// a create request, by sandbox ID. They select the same pod as our object, at the
// same or a higher priority, so they could override an update.
type competitors map[string][]*unstructured.Unstructured

func findCompetitors(policies []unstructured.Unstructured) competitors {
	found := competitors{}
	for _, policy := range policies {
		if policy.GetKind() != string(kubepolicy.TrafficPolicy) || !strings.HasPrefix(policy.GetName(), "tp-") {
			continue
		}
		for _, owner := range policy.GetOwnerReferences() {
			if owner.Kind == "Sandbox" {
				found[owner.Name] = append(found[owner.Name], &policy)
			}
		}
	}
	return found
}

func (h *host) listCompetitors(ctx context.Context) (competitors, error) {
	if h.kind != kubepolicy.TrafficPolicy {
		return nil, nil
	}
	policies, err := h.policies.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return findCompetitors(policies.Items), nil
}

// deletePolicy returns a conflict if the object has changed since it was read.
func (h *host) deletePolicy(ctx context.Context, policy *unstructured.Unstructured) error {
	unchanged := &metav1.Preconditions{UID: new(policy.GetUID()), ResourceVersion: new(policy.GetResourceVersion())}
	err := h.policies.Delete(ctx, policy.GetName(), metav1.DeleteOptions{Preconditions: unchanged})
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	return fmt.Errorf("delete %s: %w", policy.GetName(), err)
}

func ownedBy(policy, resource *unstructured.Unstructured) bool {
	return slices.ContainsFunc(policy.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == resource.GetUID() })
}
