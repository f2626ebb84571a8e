package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/sandbox"
)

const idLabel = reservedPrefix + "sandbox-id"

// idsOf returns a Sandbox's name, and the IDs that OpenKruise gives its clients.
func idsOf(resource *unstructured.Unstructured) []string {
	ids := []string{resource.GetName(), resource.GetNamespace() + "--" + resource.GetName()}
	if id := resource.GetLabels()[idLabel]; id != "" {
		ids = append(ids, id)
	}
	return ids
}

func hasID(resource *unstructured.Unstructured, id string) bool {
	return slices.Contains(idsOf(resource), id)
}

// nameOf returns the name of the Sandbox that has an ID. It does not guess between
// two, since one tenant may have chosen a name or a label to catch another's updates.
func (h *host) nameOf(ctx context.Context, id string) (string, error) {
	found := h.sandboxCache.Find(id)
	if len(found) == 0 && id != "" && len(validation.IsValidLabelValue(id)) == 0 { // the watch may be behind
		labeled, err := h.sandboxes.List(ctx, metav1.ListOptions{LabelSelector: idLabel + "=" + id})
		if err != nil {
			return "", sandboxError(err)
		}
		for i := range labeled.Items {
			found = append(found, &labeled.Items[i])
		}
	}
	switch name := strings.TrimPrefix(id, h.namespace+"--"); {
	case len(found) > 1:
		return "", &e2bhttp.Error{Status: http.StatusConflict, Code: "conflict", Message: fmt.Sprintf(
			"%d sandboxes have this ID as their name or their label %s; use another ID of the sandbox, or ask the operator to remove one", len(found), idLabel)}
	case len(found) == 1:
		return found[0].GetName(), nil
	case len(validation.IsDNS1123Subdomain(name)) == 0:
		return name, nil
	}
	return "", sandbox.ErrNotFound
}
