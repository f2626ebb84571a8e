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

const networkAnnotation = "e2bnet/network"

// record is a Sandbox resource. Its JSON is the annotation, which holds no
// secret because neither kind's Profile accepts one.
type record struct {
	// Generation is 0 until the first update.
	Generation int64          `json:"generation"`
	Network    network.Config `json:"network"`

	resource *unstructured.Unstructured
}

// load asks the API server itself: apply is only safe without a cache.
func (h *host) load(ctx context.Context, id string) (record, error) {
	if len(validation.IsDNS1123Subdomain(id)) > 0 {
		return record{}, sandbox.ErrNotFound
	}
	resource, err := h.sandboxes.Get(ctx, id, metav1.GetOptions{})
	if err != nil {
		return record{}, sandboxError(err)
	}
	return newRecord(resource)
}

func newRecord(resource *unstructured.Unstructured) (record, error) {
	if resource.GetDeletionTimestamp() != nil {
		return record{}, sandbox.ErrNotFound
	}
	sb := record{resource: resource}
	text, ok := resource.GetAnnotations()[networkAnnotation]
	if !ok {
		return sb, nil
	}
	// Strictly, or a field misspelt in kubectl edit would open the sandbox.
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&sb) != nil || sb.Generation < 1 || !json.Valid([]byte(text)) {
		return record{}, fmt.Errorf("%w: the annotation %s of %s is not of the form %s; mend it with kubectl edit",
			sandbox.ErrUnreadable, networkAnnotation, resource.GetName(), `{"generation":1,"network":{"egress":{"denyOut":["0.0.0.0/0"]}}}`)
	}
	return sb, nil
}

func (sb record) paused() bool {
	asked, _, _ := unstructured.NestedBool(sb.resource.Object, "spec", "paused")
	phase, _, _ := unstructured.NestedString(sb.resource.Object, "status", "phase")
	return asked || phase == "Paused" || phase == "Resuming"
}

// save patches the annotation alone. The resourceVersion in the patch makes it a
// conflict if any part of the Sandbox has changed since it was loaded.
func (h *host) save(ctx context.Context, sb record) error {
	text, err := json.Marshal(sb)
	if err != nil {
		return err
	}
	if err := h.checkFit(sb, string(text)); err != nil {
		return err
	}
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {
		ResourceVersion: sb.resource.GetResourceVersion(),
		Annotations:     map[string]string{networkAnnotation: string(text)},
	}})
	if err != nil {
		return err
	}
	_, err = h.sandboxes.Patch(ctx, sb.resource.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	return sandboxError(err)
}

// checkFit refuses what could not be stored, or once stored could not be applied.
func (h *host) checkFit(sb record, annotation string) error {
	refuse := func(format string, limit int) error {
		return &e2bhttp.Error{Status: http.StatusBadRequest, Code: "invalid_request", Message: fmt.Sprintf(format, limit)}
	}
	if len(validation.IsValidLabelValue(sb.resource.GetName())) > 0 {
		return refuse("no policy can select this sandbox; create one whose name has at most %d characters", validation.LabelValueMaxLength)
	}
	annotations := map[string]string{}
	maps.Copy(annotations, sb.resource.GetAnnotations())
	annotations[networkAnnotation] = annotation
	if apivalidation.ValidateAnnotationsSize(annotations) != nil {
		return refuse("allowOut and denyOut do not fit in the %d KiB of a sandbox's annotations; list fewer entries", apivalidation.TotalAnnotationSizeLimitB>>10)
	}
	return h.kind.Profile().Validate(sb.Network)
}

// sandboxError gives the API server's answer about a Sandbox the library's meaning.
func sandboxError(err error) error {
	switch {
	case err == nil || apierrors.IsConflict(err):
		return err
	case apierrors.IsNotFound(err):
		return sandbox.ErrNotFound
	}
	return fmt.Errorf("%w: %w", sandbox.ErrUnavailable, err)
}
