//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
)

// A finding is what is in force for one version of a pod, which is nil if it has gone.
type finding struct {
	pod *unstructured.Unstructured
	problem
}

// findings holds each pod's latest finding until it is reported. It has workers of its
// own, so that a slow API server delays no lock-down that the agent has already seen.
type findings struct {
	work kube.Work[podKey]

	mu     sync.Mutex
	latest map[podKey]*finding
}

func newFindings() *findings {
	return &findings{work: kube.NewWork[podKey](), latest: map[podKey]*finding{}}
}

func (f *findings) add(key podKey, found *finding) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.latest[key] = found
	f.work.Add(key)
}

func (f *findings) run(ctx context.Context, report func(context.Context, *unstructured.Unstructured, problem) error) {
	f.work.Run(ctx, func(ctx context.Context, key podKey) (err error) {
		f.mu.Lock()
		found := f.latest[key]
		f.mu.Unlock()
		if found != nil && found.pod != nil {
			err = report(ctx, found.pod, found.problem)
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if err == nil && f.latest[key] == found {
			delete(f.latest, key)
		}
		return err
	})
}

// report writes the pod's conditions, if they have changed.
func (a *agent) report(ctx context.Context, pod *unstructured.Unstructured, found problem) error {
	prefix, annotations := a.settings.prefix, pod.GetAnnotations()
	if found.reason == kube.ReasonNotStarted && kube.PodCondition(pod, kube.EnforcedCondition).Type == "" {
		return nil // saves a write for each pod that starts
	}
	enforced := kube.Condition{Type: kube.EnforcedCondition, Status: metav1.ConditionTrue, Reason: "InForce", Message: kube.Digest(annotations[prefix.Network()])}
	if found != (problem{}) {
		enforced.Status, enforced.Reason, enforced.Message = metav1.ConditionFalse, found.reason, fmt.Sprintf("%.2000s", found.message)
	}
	report := a.logs.report
	report.Owner = annotations[prefix.Owner()]
	report.Generation, _ = strconv.ParseInt(annotations[prefix.Generation()], 10, 64)
	text, err := json.Marshal(report)
	if err != nil {
		return err
	}

	conditions, changed := []kube.Condition{enforced, {Type: kube.ReportCondition, Status: metav1.ConditionTrue, Reason: "Reported", Message: string(text)}}, false
	for i := range conditions {
		next := &conditions[i]
		current := kube.PodCondition(pod, next.Type)
		if next.LastTransitionTime = current.LastTransitionTime; next.Status != current.Status {
			next.LastTransitionTime = metav1.Now()
		}
		changed = changed || *next != current
	}
	if !changed {
		return nil
	}
	// This kind of patch leaves the kubelet's conditions alone. The UID keeps it from a later pod of the same name.
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   struct {
			Conditions []kube.Condition `json:"conditions"`
		} `json:"status"`
	}
	patch.Metadata.UID, patch.Status.Conditions = pod.GetUID(), conditions
	if text, err = json.Marshal(patch); err != nil {
		return err
	}
	_, err = a.client.Resource(kube.Pods).Namespace(pod.GetNamespace()).Patch(ctx, pod.GetName(), types.StrategicMergePatchType, text, metav1.PatchOptions{}, "status")
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
