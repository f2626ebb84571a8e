//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/network"
)

// A problem is why a pod's annotation is not in force. The zero value means that it is.
type problem struct{ reason, message string }

// reconcile brings a pod's network up to date, and queues its conditions.
func (a *agent) reconcile(ctx context.Context, key podKey) error {
	var pod *unstructured.Unstructured
	var found problem
	err := a.perPod.Do(ctx, key.String(), func() (failures error) {
		pod = a.podsOf(key.Namespace).Get(key.Name)
		found = unattached(pod)
		for _, at := range a.attachments.of(key) {
			link, err := at.link()
			if err == nil && link == nil {
				failures = errors.Join(failures, a.detach(ctx, at))
				continue
			}
			if err == nil {
				err = checkLink(link)
			}
			p, failure := a.enforce(ctx, at, pod)
			if err = errors.Join(err, failure); err != nil {
				p, failures = problem{"Failed", err.Error()}, errors.Join(failures, err)
			}
			if at.belongsTo(pod) {
				found = p
			}
		}
		return failures
	})
	a.findings.add(key, &finding{pod, found})
	return err
}

func (at attachment) belongsTo(pod *unstructured.Unstructured) bool {
	return pod != nil && at.PodUID == string(pod.GetUID())
}

func unattached(pod *unstructured.Unstructured) problem {
	if pod == nil {
		return problem{}
	}
	if onHost, _, _ := unstructured.NestedBool(pod.Object, "spec", "hostNetwork"); onHost {
		return problem{"NotConfined", "the pod uses the node's own network, which cannot be confined; remove hostNetwork"}
	}
	if phase, _, _ := unstructured.NestedString(pod.Object, "status", "phase"); phase == "Running" && pod.GetDeletionTimestamp() == nil {
		return problem{"NotConfined", "the agent has no record of the pod: either it started without the CNI plugin " + pluginType +
			", and nothing confines it, or its record is damaged, and it is closed; install the plugin, and create the pod again"}
	}
	return problem{kube.ReasonNotStarted, "the pod has no network interface"}
}

// enforce puts the pod's annotation in force, as far as it can. With no pod, or no good
// annotation, the last good network stays, under the current ceiling.
func (a *agent) enforce(ctx context.Context, before attachment, pod *unstructured.Unstructured) (found problem, err error) {
	at, profile, ceiling := before, a.node.Profile(), *a.ceiling.Load()
	wanted := at.Network
	if at.belongsTo(pod) {
		at, found = at.accept(pod, a.settings.prefix, profile, ceiling)
		var missing problem
		wanted, missing = a.secrets.fill(ctx, at)
		found = cmp.Or(found, missing)
	}
	if at.Accepted != "" || at.Generation > 0 { // a pod that has never had a network is closed at generation 0
		admission, err := profile.Readmit(wanted, ceiling, time.Now())
		if err != nil { // a Secret gave a bad value, or the agent has other options than before
			found, admission.Enforced = problem{"Invalid", err.Error() + "; the pod is closed"}, network.Config{AllowInternetAccess: new(false)}
		}
		if at.Generation == 0 || !reflect.DeepEqual(at.Network, admission.Enforced) {
			at.Generation, at.Network = at.Generation+1, admission.Enforced
		}
	}
	a.secrets.watch(at, at.Network)
	if _, known := a.attachments.get(at.ID); !known || !reflect.DeepEqual(at, before) {
		err = a.attachments.put(at)
	}
	err = errors.Join(err, a.node.Attach(ctx, at.sandbox())) // it does nothing if nothing has changed
	a.secrets.keepOnly(at, []network.Config{at.Requested, at.Network})
	return found, err
}
