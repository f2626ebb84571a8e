package main

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
)

const (
	policyPrefix         = "e2bnet-"
	podLabel             = reservedPrefix + "sandbox-name"
	generationAnnotation = "e2bnet/generation"
	// noGeneration marks an object that denies everything, in place of a record.
	noGeneration = "none"
)

var policyResources = map[kubepolicy.Kind]schema.GroupVersionResource{
	kubepolicy.NetworkPolicy: {Group: "networking.k8s.io", Version: "v1", Resource: "networkpolicies"},
	kubepolicy.TrafficPolicy: {Group: "agents.kruise.io", Version: "v1alpha1", Resource: "trafficpolicies"},
}

// policies is the enforcer that writes a policy object for the cluster's network plugin.
type policies struct {
	host       *host
	kind       kubepolicy.Kind
	onlyListed bool
	objects    dynamic.ResourceInterface
	cache      *kube.Cache
}

func newPolicies(ctx context.Context, h *host, kind kubepolicy.Kind, onlyListed bool) (p *policies, err error) {
	p = &policies{host: h, kind: kind, onlyListed: onlyListed, objects: h.resource(policyResources[kind])}
	p.cache, err = h.watch(ctx, kube.Query{Resource: policyResources[kind], Keys: competesWith, OnChange: func(policy *unstructured.Unstructured) {
		if name, ok := strings.CutPrefix(policy.GetName(), policyPrefix); ok {
			h.work.Add(name)
		}
		for _, name := range competesWith(policy) {
			h.work.Add(name)
		}
	}})
	return p, err
}

func (p *policies) object(ctx context.Context, name string) (*unstructured.Unstructured, error) {
	return getObject(ctx, p.objects, policyPrefix+name)
}

func (p *policies) cachedObject(name string) *unstructured.Unstructured {
	return p.cache.Get(policyPrefix + name)
}

func (p *policies) holdsUpdate(sb record) bool {
	generation := sb.object.GetAnnotations()[generationAnnotation]
	return generation != "0" && generation != noGeneration && !sb.ownedByAnother(sb.object)
}

func (p *policies) lastGeneration(record) int64 { return 0 }

func (p *policies) check(sb record) error {
	name := sb.resource.GetName()
	if len(validation.IsValidLabelValue(name)) > 0 {
		return refuse("no policy can select this sandbox; create one whose name has at most %d characters", validation.LabelValueMaxLength)
	}
	// OpenKruise copies create metadata of the form "label:KEY" to the pod template.
	if label, ok, _ := unstructured.NestedString(sb.resource.Object, "spec", "template", "metadata", "labels", podLabel); ok && label != name {
		return refuse("no policy can select this sandbox, because its pod label %s is %q; create one without that label", podLabel, label)
	}
	_, err := p.render(sb, sb.Network, noGeneration)
	return err
}

func (p *policies) settled(sb record) bool {
	want, err := p.wanted(sb)
	return err == nil && reflect.DeepEqual(want, sb.object) && (sb.Generation == 0 || len(p.cache.Find(sb.resource.GetName())) == 0)
}

// apply lists the competing objects first, so that none of them can belong to a later
// claim than the record. It deletes them last, so that the pod always has a policy.
func (p *policies) apply(ctx context.Context, name string) (sb record, err error) {
	competing, listErr := p.listCompetitors(ctx, name)
	err = retry.Do(ctx, func(ctx context.Context) (err error) {
		if sb, err = p.host.load(ctx, name); err != nil {
			return err
		}
		want, renderErr := p.wanted(sb)
		if err := p.write(ctx, sb.object, want); err != nil {
			return err
		}
		return renderErr
	})
	if err != nil || sb.Generation == 0 {
		return sb, err
	}
	for _, policy := range competing {
		err = errors.Join(err, deleteObject(ctx, p.objects, &policy))
	}
	return sb, errors.Join(err, listErr)
}

// await cannot know when the plugin has read the object.
func (p *policies) await(context.Context, record) error { return nil }

func (p *policies) write(ctx context.Context, current, want *unstructured.Unstructured) (err error) {
	switch {
	case reflect.DeepEqual(current, want):
	case want == nil:
		slog.Info("delete a policy that is not the current tenant's", "name", current.GetName())
		err = deleteObject(ctx, p.objects, current)
	case current == nil:
		_, err = p.objects.Create(ctx, want, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
	default:
		_, err = p.objects.Update(ctx, want, metav1.UpdateOptions{FieldValidation: metav1.FieldValidationStrict})
	}
	return err
}

// wanted returns the object that a Sandbox should have, or nil for none. It also
// returns one with the error of a record that cannot be rendered.
func (p *policies) wanted(sb record) (*unstructured.Unstructured, error) {
	switch {
	case sb.doubt != nil:
		return p.keepOrClose(sb)
	case sb.Generation > 0:
		want, err := p.render(sb, sb.Network, strconv.FormatInt(sb.Generation, 10))
		if err != nil {
			want, _ = p.keepOrClose(sb)
		}
		return want, err
	// Only OpenKruise's TrafficPolicies act on its label.
	case !sb.internetAllowed() && p.kind == kubepolicy.NetworkPolicy:
		return p.render(sb, denyAll(), noGeneration)
	case sb.object == nil || sb.foreign || sb.ownedByAnother(sb.object) || sb.object.GetAnnotations()[generationAnnotation] == noGeneration:
		return nil, nil
	}
	return sb.object, nil
}

// keepOrClose opens nothing. It adopts an object, since Kubernetes would delete one
// that names the Sandbox as it was before a restore.
func (p *policies) keepOrClose(sb record) (*unstructured.Unstructured, error) {
	if sb.object == nil {
		return p.render(sb, denyAll(), noGeneration)
	}
	kept := sb.object.DeepCopy()
	kept.SetOwnerReferences([]metav1.OwnerReference{sb.reference()})
	return kept, nil
}

// render returns sb's object, changed to enforce config.
func (p *policies) render(sb record, config network.Config, generation string) (*unstructured.Unstructured, error) {
	policy, err := p.host.profile.Compile(config)
	if err != nil {
		return nil, err
	}
	options := kubepolicy.Options{Name: policyPrefix + sb.resource.GetName(), PodLabels: map[string]string{podLabel: sb.resource.GetName()}}
	if p.onlyListed {
		options.OnlyListed = &config
	}
	text, err := p.kind.Render(policy, options)
	if err != nil {
		return nil, err
	}
	want := new(unstructured.Unstructured)
	if err := want.UnmarshalJSON(text); err != nil {
		return nil, err
	}
	if spec := want.Object["spec"]; sb.object != nil {
		want = sb.object.DeepCopy() // keeps the resourceVersion, and the metadata that others have added
		want.Object["spec"] = spec
	}
	want.SetOwnerReferences([]metav1.OwnerReference{sb.reference()})
	return want, unstructured.SetNestedField(want.Object, generation, "metadata", "annotations", generationAnnotation)
}
