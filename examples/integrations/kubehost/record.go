package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// networkAnnotation has the reserved prefix, so that no tenant can set it through create metadata.
const networkAnnotation = reservedPrefix + "e2bnet-network"

// record is a Sandbox resource with its network. Its JSON is the annotation, which
// holds no secret because neither kind's Profile accepts one.
type record struct {
	// Generation is 0 until the first update of the current claim.
	Generation int64 `json:"generation"`
	// Claim is nil in a legacy or hand-written record, until reconcile saves it again.
	Claim   *claim         `json:"claim,omitzero"`
	Network network.Config `json:"network"`

	resource *unstructured.Unstructured
	// foreign means that a policy object, if there is one, may come from an earlier
	// tenant or from create metadata. It is set only if Generation is 0.
	foreign bool
}

// load reads from the API server and not from a cache, which apply relies on.
func (h *host) load(ctx context.Context, id string) (record, error) {
	if len(validation.IsDNS1123Subdomain(id)) > 0 {
		return record{}, sandbox.ErrNotFound
	}
	resource, err := h.sandboxes.Get(ctx, id, metav1.GetOptions{})
	if err != nil {
		return record{}, sandboxError(err)
	}
	return h.newRecord(ctx, resource)
}

func (h *host) newRecord(ctx context.Context, resource *unstructured.Unstructured) (record, error) {
	if resource.GetDeletionTimestamp() != nil {
		return record{}, sandbox.ErrNotFound
	}
	annotations, current := resource.GetAnnotations(), currentClaim(resource)
	if _, ok := annotations[networkAnnotation]; ok {
		sb, err := parseRecord(resource, networkAnnotation)
		if err == nil && sb.Claim != nil && sb.Claim.endedBefore(current) {
			return record{resource: resource, foreign: true}, nil
		}
		return sb, err
	}
	if text, ok := annotations[legacyAnnotation]; !ok || text == movedNotice {
		return record{resource: resource, foreign: current.RecycledCount > 0}, nil
	}
	switch trusted, err := h.trustsLegacy(ctx, resource); {
	case err != nil:
		return record{}, fmt.Errorf("%w: %w", sandbox.ErrUnavailable, err)
	case !trusted:
		return record{resource: resource, foreign: true}, nil
	}
	return parseRecord(resource, legacyAnnotation)
}

func parseRecord(resource *unstructured.Unstructured, annotation string) (record, error) {
	sb, text := record{resource: resource}, resource.GetAnnotations()[annotation]
	// Unknown fields are errors, or a typo in kubectl edit would open the sandbox.
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&sb) != nil || sb.Generation < 1 || !json.Valid([]byte(text)) {
		return record{}, fmt.Errorf("%w: the annotation %s of %s is not of the form %s; fix it with kubectl edit",
			sandbox.ErrUnreadable, annotation, resource.GetName(), `{"generation":1,"network":{"egress":{"denyOut":["0.0.0.0/0"]}}}`)
	}
	return sb, nil
}

func (sb record) paused() bool {
	requested, _, _ := unstructured.NestedBool(sb.resource.Object, "spec", "paused")
	phase, _, _ := unstructured.NestedString(sb.resource.Object, "status", "phase")
	return requested || phase == "Paused" || phase == "Resuming"
}

// save patches only our annotations. The resourceVersion in the patch causes a
// conflict if any part of the Sandbox has changed since it was loaded.
func (h *host) save(ctx context.Context, sb record) error {
	sb.Claim = new(currentClaim(sb.resource))
	text, err := json.Marshal(sb)
	if err != nil {
		return err
	}
	annotations := map[string]string{networkAnnotation: string(text), legacyAnnotation: movedNotice}
	if err := h.checkFit(sb, annotations); err != nil {
		return err
	}
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {
		ResourceVersion: sb.resource.GetResourceVersion(),
		Annotations:     annotations,
	}})
	if err != nil {
		return err
	}
	_, err = h.sandboxes.Patch(ctx, sb.resource.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	return sandboxError(err)
}

// checkFit refuses a record that could not be stored, or could not be applied.
func (h *host) checkFit(sb record, changed map[string]string) error {
	refuse := func(message string) error {
		return &e2bhttp.Error{Status: http.StatusBadRequest, Code: "invalid_request", Message: message}
	}
	name := sb.resource.GetName()
	if len(validation.IsValidLabelValue(name)) > 0 {
		return refuse(fmt.Sprintf("no policy can select this sandbox; create one whose name has at most %d characters", validation.LabelValueMaxLength))
	}
	// OpenKruise copies create metadata of the form "label:KEY" to the pod template.
	if label, ok, _ := unstructured.NestedString(sb.resource.Object, "spec", "template", "metadata", "labels", podLabel); ok && label != name {
		return refuse(fmt.Sprintf("no policy can select this sandbox, because its pod label %s is %q; create one without that label", podLabel, label))
	}
	annotations := map[string]string{}
	maps.Copy(annotations, sb.resource.GetAnnotations())
	maps.Copy(annotations, changed)
	if apivalidation.ValidateAnnotationsSize(annotations) != nil {
		return refuse(fmt.Sprintf("allowOut and denyOut do not fit in the %d KiB of a sandbox's annotations; list fewer entries", apivalidation.TotalAnnotationSizeLimitB>>10))
	}
	_, err := h.render(sb)
	return err
}

// sandboxError converts the API server's error for a Sandbox to an error of package sandbox.
func sandboxError(err error) error {
	switch {
	case err == nil || apierrors.IsConflict(err):
		return err
	case apierrors.IsNotFound(err):
		return sandbox.ErrNotFound
	}
	return fmt.Errorf("%w: %w", sandbox.ErrUnavailable, err)
}
