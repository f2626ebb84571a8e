//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/network"
)

// accept reads a pod's annotations. A new network is judged as an update to the last good one.
func (at attachment) accept(pod *unstructured.Unstructured, prefix kube.Prefix, profile network.Profile, ceiling network.Config) (attachment, problem) {
	annotations := pod.GetAnnotations()
	refuse := func(reason, format string, args ...any) (attachment, problem) {
		outcome := "; the last good network stays in force"
		if at.Accepted == "" {
			outcome = "; the pod is closed"
		}
		return at, problem{reason, fmt.Sprintf(format, args...) + outcome}
	}
	if isKruiseSandbox(pod) && !strings.HasPrefix(string(prefix), kube.KruisePrefix) {
		return refuse("UnsafePrefix", "OpenKruise lets a tenant set the annotation %s, so start the agent with -prefix %s", prefix.Network(), kube.SandboxPrefix)
	}
	text, ok := annotations[prefix.Network()]
	digest := kube.Digest(text)
	if owner := annotations[prefix.Owner()]; owner != at.Owner {
		if at.Owner != "" {
			at.OwnedSince = time.Now()
		}
		if at.Owner != "" && digest != at.Accepted { // the last good network was the earlier owner's
			at.Accepted, at.Requested = "", network.Config{
				AllowInternetAccess: at.Requested.AllowInternetAccess, Egress: network.Egress{DenyOut: []string{network.AllTraffic}},
			}
		}
		at.Owner = owner
	}
	if !ok {
		return refuse("NoAnnotation", "there is no annotation %s", prefix.Network())
	}
	previous := network.Config{}
	if digest != at.Accepted {
		requested, err := parseNetwork(profile, at.Requested, text)
		if err != nil {
			return refuse("Invalid", "%s: %v", prefix.Network(), err)
		}
		previous = at.Requested
		at.Accepted, at.Requested, at.AboveCeiling = digest, requested, true // until the check below
	}
	// The rest of such a network is enforced, because the last good one may be wider.
	if at.AboveCeiling {
		if err := profile.CheckCeiling(at.Requested, ceiling, previous); err != nil {
			return at, problem{"AboveCeiling", err.Error() + "; only what the ceiling allows is in force"}
		}
		at.AboveCeiling = false
	}
	if err := checkOneInterface(pod); err != nil {
		return at, problem{"NotConfined", err.Error()}
	}
	return at, problem{}
}

const multusAnnotation = "k8s.v1.cni.cncf.io/networks"

// checkOneInterface refuses a pod to which Multus adds interfaces, since it does not call the plugin for those.
func checkOneInterface(pod *unstructured.Unstructured) error {
	if pod.GetAnnotations()[multusAnnotation] != "" {
		return errors.New("the pod's other interfaces cannot be confined; remove the annotation " + multusAnnotation)
	}
	return nil
}

func isKruiseSandbox(pod *unstructured.Unstructured) bool {
	return slices.ContainsFunc(pod.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return strings.HasPrefix(owner.APIVersion, kube.KruisePrefix)
	})
}

func parseNetwork(profile network.Profile, before network.Config, text string) (network.Config, error) {
	u, err := profile.ParseUpdate([]byte(text))
	if err != nil {
		return network.Config{}, err
	}
	// Unlike Admit, this refuses a duration, which would begin again with each pod.
	if err := profile.Validate(network.Config{AllowInternetAccess: new(false), Egress: network.Egress{AllowOut: u.AllowOut}}); err != nil {
		return network.Config{}, err
	}
	admission, err := profile.Admit(before, u, network.Config{}, time.Now())
	if err == nil {
		_, err = kube.SecretNames(admission.Requested)
	}
	return admission.Requested, err
}
