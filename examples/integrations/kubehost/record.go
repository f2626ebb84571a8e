package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

const (
	// networkAnnotation has the reserved prefix, so that no tenant can set it through create metadata.
	networkAnnotation = reservedPrefix + "e2bnet-network"
	// internetLabel is OpenKruise's own record of allow_internet_access.
	internetLabel = reservedPrefix + "allow-internet-access"
)

// record is a Sandbox resource with its network. Its JSON is the annotation, in which
// a vault's placeholder stands for each credential.
type record struct {
	// Generation is 0 until the first update of the current claim.
	Generation int64 `json:"generation"`
	// Claim is nil in a legacy or hand-written record, until repair saves it again.
	Claim   *claim         `json:"claim,omitzero"`
	Network network.Config `json:"network"`

	resource *unstructured.Unstructured
	// object is the enforcer's, or nil. It was read before resource.
	object *unstructured.Unstructured

	// At most one of these two is set, and only if Generation is 0.

	// foreign means that the annotation surely comes from an earlier tenant or from
	// create metadata, and so does the object's network.
	foreign bool
	// doubt says why the sandbox may have a network that this record does not show.
	// Nothing may then get wider until the next update.
	doubt error
}

func denyAll() network.Config {
	return network.Config{Egress: network.Egress{DenyOut: []string{network.AllTraffic}}}
}

// load reads from the API server, the object first. So the record is no older than
// the object, and a write to the object is a conflict if it has changed since.
// Comparing generations instead would fail after a new Sandbox took the same name.
func (h *host) load(ctx context.Context, name string) (record, error) {
	object, err := h.enforcer.object(ctx, name)
	if err != nil {
		return record{}, sandboxError(err)
	}
	resource, err := h.sandboxes.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return record{}, sandboxError(err)
	}
	return h.newRecord(resource, object)
}

func (h *host) newRecord(resource, object *unstructured.Unstructured) (record, error) {
	if resource.GetDeletionTimestamp() != nil {
		return record{}, sandbox.ErrNotFound
	}
	sb, annotations := record{resource: resource, object: object}, resource.GetAnnotations()
	applied := object != nil && h.enforcer.holdsUpdate(sb)
	if _, ok := annotations[networkAnnotation]; ok {
		sb = sb.fromAnnotation()
	} else if text, ok := annotations[legacyAnnotation]; ok && text != movedNotice {
		sb = sb.fromLegacy(applied)
	} else if applied {
		sb = sb.doubting("its annotation %s has been removed", networkAnnotation)
	}
	// A pod with no network is closed. After a doubt, an update must ask for all that it opens.
	if _, onNodes := h.enforcer.(*pods); sb.doubt != nil || onNodes && sb.Generation == 0 {
		sb.Network = denyAll()
	}
	if resource.GetLabels()[internetLabel] == "false" {
		sb.Network.AllowInternetAccess = new(false)
	}
	return sb, nil
}

func (sb record) fromAnnotation() record {
	stored, ok := sb.parse(networkAnnotation)
	switch now := currentClaim(sb.resource); {
	case !ok:
		return sb.doubting("its annotation %s is not of the form %s", networkAnnotation, `{"generation":1,"network":{"egress":{"denyOut":["0.0.0.0/0"]}}}`)
	case stored.Claim == nil || !stored.Claim.endedBefore(now):
		return stored
	case stored.Claim.isNone() && stored.Claim.RecycledCount >= now.RecycledCount:
		return sb.doubting("its network was set before a tenant claimed it")
	}
	sb.foreign = true
	return sb
}

func (sb record) parse(annotation string) (record, bool) {
	text := sb.resource.GetAnnotations()[annotation]
	// Unknown fields are errors, or a typo in kubectl edit would open the sandbox.
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	ok := decoder.Decode(&sb) == nil && sb.Generation >= 1 && json.Valid([]byte(text))
	return sb, ok
}

func (sb record) doubting(format string, args ...any) record {
	sb.doubt = fmt.Errorf("%w: the network of the Sandbox %s is in doubt, because %s; nothing was opened, and an update sets it again",
		sandbox.ErrUnreadable, sb.resource.GetName(), fmt.Sprintf(format, args...))
	return sb
}

func (sb record) outdated() bool { return sb.Generation > 0 && sb.Claim == nil }

func (sb record) internetAllowed() bool {
	return sb.Network.AllowInternetAccess == nil || *sb.Network.AllowInternetAccess
}

func (sb record) paused() bool {
	requested, _, _ := unstructured.NestedBool(sb.resource.Object, "spec", "paused")
	phase, _, _ := unstructured.NestedString(sb.resource.Object, "status", "phase")
	return requested || phase == "Paused" || phase == "Resuming"
}

// metadataPatch is part of a JSON merge patch, in which a nil annotation is deleted.
type metadataPatch struct {
	ResourceVersion string             `json:"resourceVersion,omitzero"`
	Annotations     map[string]*string `json:"annotations,omitzero"`
	Labels          map[string]string  `json:"labels,omitzero"`
}

type templatePatch struct {
	Metadata metadataPatch `json:"metadata"`
}

// save creates the record's new Secret, if it has one, and patches only our part of
// the Sandbox. That is a conflict if any part has changed since it was loaded.
func (h *host) save(ctx context.Context, sb record, secret *unstructured.Unstructured) error {
	sb.Claim = new(currentClaim(sb.resource))
	text, err := json.Marshal(sb)
	if err != nil {
		return err
	}
	if err := checkRoom(sb.resource, networkAnnotation, string(text)); err != nil {
		return err
	}
	if err := h.enforcer.check(sb); err != nil {
		return err
	}
	var patch struct {
		Metadata metadataPatch            `json:"metadata"`
		Spec     map[string]templatePatch `json:"spec,omitzero"`
	}
	patch.Metadata = metadataPatch{
		ResourceVersion: sb.resource.GetResourceVersion(),
		Annotations:     map[string]*string{networkAnnotation: new(string(text)), legacyAnnotation: nil},
		Labels:          sb.labelChange(sb.resource.GetLabels()),
	}
	// OpenKruise's policies select pods by the label, and its controller copies it from the template.
	if labels, _, _ := unstructured.NestedStringMap(sb.resource.Object, "spec", "template", "metadata", "labels"); labels[internetLabel] != "" {
		patch.Spec = map[string]templatePatch{"template": {metadataPatch{Labels: sb.labelChange(labels)}}}
	}
	if text, err = json.Marshal(patch); err != nil {
		return err
	}
	if secret != nil {
		if _, err := h.vault.secrets.Create(ctx, secret, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("%w: %w", sandbox.ErrUnavailable, err)
		}
	}
	_, err = h.sandboxes.Patch(ctx, sb.resource.GetName(), types.MergePatchType, text, metav1.PatchOptions{})
	return sandboxError(err)
}

// labelChange returns what keeps OpenKruise's label in step with the record, or nil.
func (sb record) labelChange(labels map[string]string) map[string]string {
	if (labels[internetLabel] != "false") == sb.internetAllowed() {
		return nil
	}
	return map[string]string{internetLabel: strconv.FormatBool(sb.internetAllowed())}
}

func refuse(format string, args ...any) error {
	return &e2bhttp.Error{Status: http.StatusBadRequest, Code: "invalid_request", Message: fmt.Sprintf(format, args...)}
}

// checkRoom refuses an annotation that does not fit on an object.
func checkRoom(object *unstructured.Unstructured, annotation, text string) error {
	annotations := map[string]string{}
	maps.Copy(annotations, object.GetAnnotations())
	delete(annotations, legacyAnnotation)
	if annotations[annotation] = text; apivalidation.ValidateAnnotationsSize(annotations) != nil {
		return refuse("allowOut and denyOut do not fit in the %d KiB of a sandbox's annotations; list fewer entries", apivalidation.TotalAnnotationSizeLimitB>>10)
	}
	return nil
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
