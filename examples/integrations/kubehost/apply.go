package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/network/kubepolicy"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	generationAnnotation = "e2bnet/generation"
	podLabel             = reservedPrefix + "sandbox-name"
)

func policyName(id string) string { return "e2bnet-" + id }

// apply makes a sandbox's policy object match its record, and then deletes the
// competing objects. The caller lists those before the call, so none of them can
// belong to a later claim than the record.
func (h *host) apply(ctx context.Context, id string, competing []*unstructured.Unstructured) error {
	sb, err := h.writePolicy(ctx, id)
	if err != nil || sb.Generation == 0 {
		return err
	}
	ctx = context.WithoutCancel(ctx) // the update is stored, so finish it even if the client disconnects
	for _, policy := range competing {
		if err := h.deletePolicy(ctx, policy); err != nil {
			return err
		}
	}
	return nil
}

// writePolicy returns the record that it applied. It reads the object first and
// the Sandbox second, so the record is no older than the object, and the write is
// a conflict if the object has changed since. Comparing generations instead would
// fail after a new Sandbox took the same name.
func (h *host) writePolicy(ctx context.Context, id string) (sb record, err error) {
	err = retry.Do(ctx, func(ctx context.Context) error {
		current, err := h.getPolicy(ctx, id)
		if err != nil {
			return err
		}
		if sb, err = h.load(ctx, id); err != nil {
			return err
		}
		if sb.foreign && current != nil {
			return h.deletePolicy(ctx, current)
		}
		next, err := h.nextPolicy(sb, current)
		switch {
		case next == nil:
		case current == nil:
			_, err = h.policies.Create(ctx, next, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
		default:
			_, err = h.policies.Update(ctx, next, metav1.UpdateOptions{FieldValidation: metav1.FieldValidationStrict})
		}
		return err
	})
	return sb, err
}

// getPolicy returns nil if the sandbox has no policy object.
func (h *host) getPolicy(ctx context.Context, id string) (*unstructured.Unstructured, error) {
	policy, err := h.policies.Get(ctx, policyName(id), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return policy, err
}

// nextPolicy returns the object to write in place of current, or nil if no write is needed.
func (h *host) nextPolicy(sb record, current *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if sb.Generation == 0 && current == nil {
		return nil, nil // this host has never updated the sandbox
	}
	want, err := h.render(sb)
	if err != nil || current == nil {
		return want, err
	}
	next := current.DeepCopy() // keeps the resourceVersion, and the metadata that others have added
	next.Object["spec"] = want.Object["spec"]
	next.SetOwnerReferences(want.GetOwnerReferences())
	err = unstructured.SetNestedField(next.Object, want.GetAnnotations()[generationAnnotation], "metadata", "annotations", generationAnnotation)
	if err != nil || reflect.DeepEqual(next, current) {
		return nil, err
	}
	return next, nil
}

func (h *host) render(sb record) (*unstructured.Unstructured, error) {
	policy, err := h.kind.Profile().Compile(sb.Network)
	if err != nil {
		return nil, err
	}
	owner := sb.resource
	options := kubepolicy.Options{
		Name:        policyName(owner.GetName()),
		PodLabels:   map[string]string{podLabel: owner.GetName()},
		Annotations: map[string]string{generationAnnotation: strconv.FormatInt(sb.Generation, 10)},
		Owner:       kubepolicy.Owner{APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: string(owner.GetUID())},
	}
	if h.onlyListed {
		options.OnlyListed = &sb.Network
	}
	text, err := h.kind.Render(policy, options)
	if err != nil {
		return nil, err
	}
	var object unstructured.Unstructured
	if err := object.UnmarshalJSON(text); err != nil {
		return nil, err
	}
	return &object, nil
}

// reconcile repairs the policy objects that a crash, a failed write or an edit
// has left out of date. It is safe on every replica at once.
func (h *host) reconcile(ctx context.Context) error {
	policies, err := h.policies.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	byName := map[string]*unstructured.Unstructured{}
	for _, policy := range policies.Items {
		byName[policy.GetName()] = &policy
	}
	sandboxes, err := h.sandboxes.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	competing := findCompetitors(policies.Items)
	var failures []error
	for _, resource := range sandboxes.Items {
		err := h.repair(ctx, &resource, byName[policyName(resource.GetName())], competing[resource.GetName()])
		if err != nil && !errors.Is(err, sandbox.ErrNotFound) {
			failures = append(failures, fmt.Errorf("sandbox %s: %w", resource.GetName(), err))
		}
	}
	return errors.Join(failures...)
}

// repair uses the lists only to find work. They may be out of date, so apply reads again.
func (h *host) repair(ctx context.Context, resource, policy *unstructured.Unstructured, competing []*unstructured.Unstructured) error {
	sb, err := h.newRecord(ctx, resource)
	if err != nil {
		return err
	}
	next, err := h.nextPolicy(sb, policy)
	if err != nil {
		return err
	}
	if next != nil || sb.foreign && policy != nil || sb.Generation > 0 && len(competing) > 0 {
		err = h.apply(ctx, resource.GetName(), competing)
	}
	if err == nil && sb.Generation > 0 && sb.Claim == nil {
		if err = h.save(ctx, sb); apierrors.IsConflict(err) {
			return nil // the next pass tries again
		}
	}
	return err
}
