package main

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	// legacyAnnotation holds version 1 of the record. A tenant's create metadata can also set it.
	legacyAnnotation = "e2bnet/network"
	// movedNotice may stand in legacyAnnotation, and means the same as its absence.
	movedNotice = `{"movedTo":"` + networkAnnotation + `"}`

	// The API server records a program's name as the manager of the fields that it writes.
	ownManager, claimManager = "kubehost", "sandbox-manager"
)

// fromLegacy trusts the legacy annotation if kubehost stored it, and did so for the
// current claim. The evidence is managedFields, which no tenant can set, and whether
// the enforcer's object shows that kubehost applied a record.
func (sb record) fromLegacy(applied bool) record {
	var writer metav1.ManagedFieldsEntry
	for _, entry := range sb.resource.GetManagedFields() {
		if manages(entry, legacyAnnotation) {
			writer = entry
		}
	}
	written := writer.Time
	if written == nil && applied {
		written = lastWrite(sb.object)
	}
	// The two times come from different clocks, so they matter only if there was an earlier tenant.
	current := currentClaim(sb.resource)
	claimed, err := time.Parse(time.RFC3339, current.Time)
	canCompare := current.RecycledCount > 0 && err == nil && written != nil
	// OpenKruise stores the claim and the tenant's metadata in one write. So does a restore from a backup.
	withClaim := manages(writer, claimTimeAnnotation)

	switch stored, ok := sb.parse(legacyAnnotation); {
	case writer.Manager == claimManager && withClaim, canCompare && written.Time.Before(claimed):
		sb.foreign = true
		return sb
	case !ok && !applied && writer.Manager != ownManager:
		return sb // it is some other program's annotation
	case !ok:
		return sb.doubting("its annotation %s cannot be read", legacyAnnotation)
	case withClaim || writer.Manager != ownManager && !applied:
		return sb.doubting("its annotation %s may have been restored from a backup, or set by a tenant", legacyAnnotation)
	case current.RecycledCount > 0 && !canCompare:
		return sb.doubting("its annotation %s may be an earlier tenant's", legacyAnnotation)
	default:
		return stored
	}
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
