package main

import (
	"context"
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	// legacyAnnotation held the record in version 1. A tenant's create metadata can also set it.
	legacyAnnotation = "e2bnet/network"
	// movedNotice replaces the legacy record. A version 1 replica cannot parse the
	// notice, so it leaves the policy object alone. If the annotation were missing,
	// that replica would reset the object to allow all public addresses.
	movedNotice = `{"movedTo":"` + networkAnnotation + `"}`
	// legacyManager is the field manager that the API server recorded for version 1: the program's name.
	legacyManager = "kubehost"
)

// trustsLegacy reports whether kubehost stored the legacy annotation, and did so
// for the current claim. The evidence is managedFields, which no tenant can set.
func (h *host) trustsLegacy(ctx context.Context, resource *unstructured.Unstructured) (bool, error) {
	var writer metav1.ManagedFieldsEntry
	for _, entry := range resource.GetManagedFields() {
		if manages(entry, legacyAnnotation) {
			writer = entry
		}
	}
	// OpenKruise stores the claim and the tenant's metadata in one write.
	if manages(writer, claimTimeAnnotation) || resource.GetLabels()[claimedLabel] == "false" {
		return false, nil
	}
	written := writer.Time
	if writer.Manager != legacyManager {
		// The program was renamed, an administrator edited the record, or managedFields
		// was cleared. The policy object then shows whether kubehost applied a record.
		object, err := h.getPolicy(ctx, resource.GetName())
		if object == nil {
			return false, err
		}
		if generation := object.GetAnnotations()[generationAnnotation]; !ownedBy(object, resource) || generation == "" || generation == "0" {
			return false, nil
		}
		if written == nil {
			written = lastWrite(object)
		}
	}
	// The two times come from different clocks, so compare them only if there was an earlier tenant.
	current := currentClaim(resource)
	if current.RecycledCount == 0 {
		return true, nil
	}
	claimed, err := time.Parse(time.RFC3339, current.Time)
	return err == nil && written != nil && !written.Time.Before(claimed), nil
}

func manages(entry metav1.ManagedFieldsEntry, annotation string) bool {
	var fields struct {
		Metadata struct {
			Annotations map[string]struct{} `json:"f:annotations"`
		} `json:"f:metadata"`
	}
	if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
		return false
	}
	_, ok := fields.Metadata.Annotations["f:"+annotation]
	return ok
}

func lastWrite(object *unstructured.Unstructured) *metav1.Time {
	last := new(object.GetCreationTimestamp())
	for _, entry := range object.GetManagedFields() {
		if entry.Subresource == "" && last.Before(entry.Time) {
			last = entry.Time
		}
	}
	return last
}
