package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// pods is the enforcer that annotates a Sandbox's pod, for the kubenode agent on its node.
type pods struct {
	host    *host
	prefix  kube.Prefix
	objects dynamic.ResourceInterface
	// patience limits the wait for the agent. It is below the time limit of E2B's SDKs.
	patience time.Duration

	cache, secretCache *kube.Cache
	changed            kube.Signal
	token              logToken
}

func newPods(ctx context.Context, h *host, prefix kube.Prefix) (p *pods, err error) {
	if err := prefix.Check(); err != nil {
		return nil, err
	}
	if !strings.HasPrefix(string(prefix), reservedPrefix) {
		return nil, fmt.Errorf("-prefix %q: a tenant's create metadata could set such annotations; give one that begins with %s, here and to the agent", prefix, reservedPrefix)
	}
	p = &pods{host: h, prefix: prefix, objects: h.resource(kube.Pods), patience: 20 * time.Second}
	p.cache, err = h.watch(ctx, kube.Query{
		Resource: kube.Pods, Omit: [][]string{{"metadata", "managedFields"}, {"spec"}, {"status", "containerStatuses"}},
		OnChange: func(pod *unstructured.Unstructured) {
			h.work.Add(pod.GetName())
			p.changed.Notify()
		},
	})
	if err != nil {
		return nil, err
	}
	p.secretCache, err = h.watch(ctx, kube.Query{
		Resource: kube.Secrets, Labels: h.vault.label(), Omit: [][]string{{"metadata", "managedFields"}, {"data"}}, Keys: ownerNames,
		OnChange: func(secret *unstructured.Unstructured) {
			for _, name := range ownerNames(secret) {
				h.work.Add(name)
			}
		},
	})
	return p, err
}

// object relies on OpenKruise naming a pod after its Sandbox. A label would not do, as a tenant can set it.
func (p *pods) object(ctx context.Context, name string) (*unstructured.Unstructured, error) {
	return getObject(ctx, p.objects, name)
}

func (p *pods) cachedObject(name string) *unstructured.Unstructured { return p.cache.Get(name) }

// pod returns nil if the Sandbox has none.
func (sb record) pod() *unstructured.Unstructured {
	if sb.object == nil || sb.ownedByAnother(sb.object) {
		return nil
	}
	return sb.object
}

func (p *pods) holdsUpdate(sb record) bool {
	annotations := sb.object.GetAnnotations()
	return annotations[p.prefix.Owner()] == sb.owner() && annotations[p.prefix.Generation()] != "0"
}

func (p *pods) lastGeneration(sb record) (last int64) {
	pod := sb.pod()
	if pod == nil {
		return 0
	}
	if p.holdsUpdate(sb) {
		last, _ = strconv.ParseInt(pod.GetAnnotations()[p.prefix.Generation()], 10, 64)
	}
	if report := kube.PodReport(pod); report.Owner == sb.owner() {
		last = max(last, report.Generation)
	}
	return last
}

func (p *pods) check(sb record) error {
	if _, ok, _ := unstructured.NestedString(sb.resource.Object, "spec", "template", "metadata", "annotations", p.prefix.Network()); ok {
		return refuse("a new pod of this sandbox would start with the network of its template; create one whose template has no annotation %s", p.prefix.Network())
	}
	text, err := annotationFor(sb)
	if err != nil || sb.pod() == nil {
		return err
	}
	return checkRoom(sb.pod(), p.prefix.Network(), text)
}

// annotationFor leaves nothing out, because the agent reads the text as an update to
// whichever network it saw last.
func annotationFor(sb record) (string, error) {
	u := network.Update{Egress: sb.Network.Egress, AllowInternetAccess: new(sb.internetAllowed())}
	if u.DenyOut == nil {
		u.DenyOut = []string{}
	}
	text, err := json.Marshal(u)
	return string(text), err
}

// patchFor returns nil if the pod needs no change.
func (p *pods) patchFor(sb record) ([]byte, error) {
	pod := sb.pod()
	if pod == nil || sb.doubt != nil && p.holdsUpdate(sb) {
		return nil, nil
	}
	text, err := annotationFor(sb)
	if err != nil {
		return nil, err
	}
	patch := metadataPatch{ResourceVersion: pod.GetResourceVersion(), Annotations: map[string]*string{}}
	if sb.Generation > 0 {
		patch.Labels = sb.labelChange(pod.GetLabels())
	}
	current := pod.GetAnnotations()
	for key, value := range map[string]string{p.prefix.Network(): text, p.prefix.Owner(): sb.owner(), p.prefix.Generation(): strconv.FormatInt(sb.Generation, 10)} {
		if current[key] != value {
			patch.Annotations[key] = &value
		}
	}
	if len(patch.Annotations)+len(patch.Labels) == 0 {
		return nil, nil
	}
	return json.Marshal(map[string]metadataPatch{"metadata": patch})
}

func (p *pods) settled(sb record) bool {
	patch, err := p.patchFor(sb)
	return err == nil && patch == nil && len(p.unused(sb, p.secretCache.Find(sb.resource.GetName()))) == 0
}

// apply takes the Secrets first, so that none of them can belong to a later claim than the record.
func (p *pods) apply(ctx context.Context, name string) (sb record, err error) {
	secrets := p.secretCache.Find(name)
	err = retry.Do(ctx, func(ctx context.Context) (err error) {
		if sb, err = p.host.load(ctx, name); err != nil {
			return err
		}
		patch, err := p.patchFor(sb)
		if patch != nil {
			_, err = p.objects.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return err
	})
	if err != nil {
		return sb, err
	}
	for _, secret := range p.unused(sb, secrets) {
		err = errors.Join(err, deleteObject(ctx, p.host.vault.secrets, secret))
	}
	return sb, err
}

// unused returns the Secrets that neither the pod nor any record will need again.
func (p *pods) unused(sb record, secrets []*unstructured.Unstructured) (found []*unstructured.Unstructured) {
	if sb.doubt != nil || sb.pod() != nil && !hasReport(sb, sb.pod()) {
		return nil
	}
	for _, secret := range secrets {
		if p.host.vault.isObsolete(secret, sb) {
			found = append(found, secret)
		}
	}
	return found
}

// hasReport reports whether the pod's conditions are about sb, or a later record.
// With no [kube.Report], only the digest can show that.
func hasReport(sb record, pod *unstructured.Unstructured) bool {
	condition := kube.PodCondition(pod, kube.EnforcedCondition)
	if report := kube.PodReport(pod); report != (kube.Report{}) {
		if report.Owner != sb.owner() || report.Generation < sb.Generation {
			return false
		}
		if report.Generation > sb.Generation || condition.Status != metav1.ConditionTrue {
			return true
		}
	}
	text, err := annotationFor(sb)
	return err == nil && condition.Status == metav1.ConditionTrue && condition.Message == kube.Digest(text)
}

// verdict returns nil if sb, or a later record, is in force on the pod, or if sb is
// paused and has no pod that can send. It is final if the agent has tried.
func (p *pods) verdict(sb record, pod *unstructured.Unstructured) (final bool, err error) {
	if pod == nil || sb.ownedByAnother(pod) {
		if sb.paused() {
			return true, nil
		}
		return false, errors.New("the Sandbox has no pod")
	}
	condition := kube.PodCondition(pod, kube.EnforcedCondition)
	switch {
	case sb.paused() && condition.Reason == kube.ReasonNotStarted:
		return true, nil
	case !hasReport(sb, pod) || condition.Reason == kube.ReasonNotStarted:
		return false, fmt.Errorf("the pod's node has not taken the network; check that the pod runs, and that the node's kubenode agent does, with -prefix %s", p.prefix)
	case condition.Status != metav1.ConditionTrue:
		return true, fmt.Errorf("the pod's node says: %s", condition.Message)
	}
	return true, nil
}

func (p *pods) await(ctx context.Context, sb record) (err error) {
	ctx, cancel := context.WithTimeout(ctx, p.patience)
	defer cancel()
	name := sb.resource.GetName()
	_ = p.changed.Await(ctx, func() (final bool) { // err has the cause of a timeout
		final, err = p.verdict(sb, p.cache.Get(name))
		return final
	})
	if err != nil {
		if _, loadErr := p.host.load(context.WithoutCancel(ctx), name); errors.Is(loadErr, sandbox.ErrNotFound) {
			return loadErr
		}
	}
	return err
}

// status is GET's networkStatus.
func (p *pods) status(sb record) string {
	if _, err := p.verdict(sb, sb.pod()); err == nil {
		return "enforced"
	}
	return "pending"
}
