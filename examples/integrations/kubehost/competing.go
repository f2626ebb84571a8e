package main

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

// competesWith returns the Sandboxes for which OpenKruise created a policy, from the
// network of a create request. It selects the same pod as our object, at the same or
// a higher priority, so it could override an update.
func competesWith(policy *unstructured.Unstructured) (names []string) {
	if policy.GetKind() != string(kubepolicy.TrafficPolicy) || !strings.HasPrefix(policy.GetName(), "tp-") {
		return nil
	}
	for _, owner := range policy.GetOwnerReferences() {
		if owner.Kind == "Sandbox" {
			names = append(names, owner.Name)
		}
	}
	return names
}

// listCompetitors does not use the watch, which may not yet have a new sandbox's policy.
func (p *policies) listCompetitors(ctx context.Context, name string) ([]unstructured.Unstructured, error) {
	if p.kind != kubepolicy.TrafficPolicy {
		return nil, nil
	}
	all, err := p.objects.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all.Items, func(policy unstructured.Unstructured) bool { return !slices.Contains(competesWith(&policy), name) }), nil
}
