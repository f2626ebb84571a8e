package main

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
)

// OpenKruise refuses create metadata whose key has this prefix, and stores other
// metadata as annotations of the Sandbox.
const reservedPrefix = kube.KruisePrefix

const (
	ownerAnnotation     = reservedPrefix + "owner"
	claimTimeAnnotation = reservedPrefix + "claim-timestamp"
)

// claim identifies one tenant's use of a Sandbox. OpenKruise recycles a Sandbox
// for the next tenant with the same name and UID, and keeps our annotation.
type claim struct {
	Owner         string `json:"owner,omitzero"`
	Time          string `json:"time,omitzero"`
	RecycledCount int64  `json:"recycledCount,omitzero"`
}

func currentClaim(resource *unstructured.Unstructured) claim {
	annotations := resource.GetAnnotations()
	count, _, _ := unstructured.NestedInt64(resource.Object, "status", "recycledCount")
	return claim{Owner: annotations[ownerAnnotation], Time: annotations[claimTimeAnnotation], RecycledCount: count}
}

// endedBefore reports whether now is a later claim than c. A lower count is not
// a new claim, because a restore from a backup loses the status.
func (c claim) endedBefore(now claim) bool {
	return c.Owner != now.Owner || c.Time != now.Time || c.RecycledCount < now.RecycledCount
}

// isNone reports whether the Sandbox is in its pool, or was never claimed.
func (c claim) isNone() bool { return c.Owner == "" && c.Time == "" }

// owner is a value that only this claim of this Sandbox has. It ties Secrets to the pod.
func (sb record) owner() string {
	c := currentClaim(sb.resource)
	return fmt.Sprintf("%s.%.12s", sb.resource.GetUID(), kube.Digest(fmt.Sprintf("%q %q %d", c.Owner, c.Time, c.RecycledCount)))
}
