//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/network"
)

// add confines a new pod. It waits for the watch to show the pod, and does not read
// it directly, so that no older annotation can arrive later and replace this one.
func (a *agent) add(ctx context.Context, c call) error {
	link, err := findVeth(c.Interfaces)
	if err != nil {
		return err
	}
	if err := a.checkBlocked(c.Addrs); err != nil {
		return err
	}
	pods := a.podsOf(c.Pod.Namespace)
	var pod *unstructured.Unstructured
	if a.podChanged.Await(ctx, func() bool {
		pod = pods.Get(c.Pod.Name)
		return pod != nil && (c.PodUID == "" || c.PodUID == string(pod.GetUID()))
	}) != nil {
		return fmt.Errorf("the agent does not see the pod %s on the node %s; check that the API server is up, and that the agent may list and watch that namespace's pods", c.Pod, a.settings.nodeName)
	}
	if err := checkOneInterface(pod); err != nil {
		return err
	}
	at := attachment{
		sandboxFields: sandboxFields{ID: c.ContainerID, Interface: link.Attrs().Name, Addrs: c.Addrs},
		Pod:           c.Pod, PodUID: string(pod.GetUID()), LinkIndex: link.Attrs().Index,
	}
	if err := a.makeRoom(ctx, at); err != nil {
		return err
	}
	defer a.work.Add(c.Pod) // to write the condition
	return a.perPod.Do(ctx, c.Pod.String(), func() error {
		if first, repeated := a.attachments.get(at.ID); repeated {
			if first.LinkIndex != at.LinkIndex {
				return fmt.Errorf("the pod already has the interface %s, and only one can be confined; give it one network", first.Interface)
			}
			return a.check(ctx, c)
		}
		if _, err := a.enforce(ctx, at, pods.Get(c.Pod.Name)); err != nil {
			return errors.Join(err, a.detach(context.WithoutCancel(ctx), at))
		}
		return nil
	})
}

// checkBlocked refuses a pod with a public address, because any sandbox with an
// open network could then reach the cluster's other pods.
func (a *agent) checkBlocked(addrs []netip.Addr) error {
	open, err := a.node.Profile().Compile(network.Config{})
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		if open.Decide(network.Destination{Addr: netip.AddrPortFrom(addr, 80)}).Allowed {
			return fmt.Errorf("the pod's address %v is public, so sandboxes could reach other pods; give the agent -block with the cluster's range of pod addresses", addr)
		}
	}
	return nil
}

// makeRoom detaches the pods that had at's interface name or addresses, and whose DEL was missed.
func (a *agent) makeRoom(ctx context.Context, at attachment) (err error) {
	for _, other := range a.attachments.where(func(other attachment) bool {
		return other.Interface == at.Interface || slices.ContainsFunc(other.Addrs, func(addr netip.Addr) bool { return slices.Contains(at.Addrs, addr) })
	}) {
		err = errors.Join(err, a.perPod.Do(ctx, other.Pod.String(), func() error {
			if link, err := other.link(); err != nil || link != nil {
				return err
			}
			return a.detach(ctx, other)
		}))
	}
	return err
}

func (a *agent) del(ctx context.Context, c call) error {
	defer a.work.Add(c.Pod)
	return a.perPod.Do(ctx, c.Pod.String(), func() error {
		if at, ok := a.attachments.get(c.ContainerID); ok {
			return a.detach(ctx, at)
		}
		return nil
	})
}

func (a *agent) detach(ctx context.Context, at attachment) error {
	if err := a.node.Detach(ctx, at.ID); err != nil {
		return err
	}
	a.secrets.keepOnly(at, nil)
	return a.attachments.remove(at.ID)
}

func (a *agent) check(_ context.Context, c call) error {
	status := a.node.Status()
	if problem := status.Problems[c.ContainerID]; problem != "" {
		return errors.New(problem)
	}
	at, known := a.attachments.get(c.ContainerID)
	if _, confined := status.InForce[c.ContainerID]; !known || !confined {
		return fmt.Errorf("the pod %s is not confined", c.Pod)
	}
	link, err := at.link()
	if link == nil {
		return errors.Join(fmt.Errorf("the interface %s is gone", at.Interface), err)
	}
	return checkLink(link)
}
