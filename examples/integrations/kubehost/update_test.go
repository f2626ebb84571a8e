package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/network/kubepolicy"
	"github.com/e2bnet/e2bnet/sandbox"
)

func TestConflictIsRetriedAndTheRestOfTheSandboxUntouched(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	c.createSandbox("box")
	r := c.newReplica()
	var before *unstructured.Unstructured
	r.once(writesSandbox, func() {
		c.patch(c.sandboxes, "box", `{"metadata":{"annotations":{"late":"yes"}},"spec":{"pauseTime":"2039-01-01T00:00:00Z"}}`)
		c.patch(c.sandboxes, "box", `{"status":{"phase":"Running"}}`, "status")
		before = c.get(c.sandboxes, "box")
	})
	r.mustPut(t, "box", allowOnly(1))
	require.EqualValues(t, 1, r.sandboxConflicts.Load())
	c.requireInSync("box", 1, allowOnly(1))

	after := c.get(c.sandboxes, "box")
	unstructured.RemoveNestedField(after.Object, "metadata", "annotations", networkAnnotation)
	after.SetResourceVersion(before.GetResourceVersion())
	after.SetManagedFields(before.GetManagedFields())
	require.Equal(t, before, after)
}

func TestEachAttemptChecksTheSandboxAgain(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	r := c.newReplica()
	for status, meanwhile := range map[int]func(id string){
		http.StatusConflict:           func(id string) { c.patch(c.sandboxes, id, `{"spec":{"paused":true}}`) },
		http.StatusNotFound:           func(id string) { c.remove(c.sandboxes, id) },
		http.StatusPreconditionFailed: func(id string) { c.newReplica().mustPut(t, id, allowOnly(2)) },
	} {
		id := "box-" + strconv.Itoa(status)
		c.createSandbox(id)
		r.once(writesSandbox, func() { meanwhile(id) })
		request := newPut(id, allowOnly(1))
		request.Header.Set("If-Match", e2bhttp.ETag(0))
		require.Equal(t, status, r.serve(request).Code)
	}
	c.requireInSync("box-412", 1, allowOnly(2))
	require.NotContains(t, c.get(c.sandboxes, "box-409").GetAnnotations(), networkAnnotation)
}

// One replica stalls before each of its calls in turn, while another updates.
func TestOlderGenerationNeverOverwritesANewer(t *testing.T) {
	forEachKind(t, func(t *testing.T, c *cluster) {
		slow, fast := c.newReplica(), c.newReplica()
		last := map[kubepolicy.Kind]int{kubepolicy.NetworkPolicy: 3, kubepolicy.TrafficPolicy: 4}[c.kind]
		for _, earlier := range []int{0, 1} { // so that the object is created, and then replaced
			for stall := 1; stall <= last; stall++ { // after the store: list competing objects, read the object, read the Sandbox, write
				id, calls := fmt.Sprintf("box-%d-%d", earlier, stall), 0
				c.createSandbox(id)
				for range earlier {
					fast.mustPut(t, id, `{}`)
				}
				slow.once(func(r *http.Request) bool {
					if calls > 0 || writesSandbox(r) {
						calls++
					}
					return calls == 1+stall
				}, func() { fast.mustPut(t, id, allowOnly(2)) })
				slow.mustPut(t, id, allowOnly(1))
				c.requireInSync(id, earlier+2, allowOnly(2))
			}
		}
		require.Positive(t, slow.policyConflicts.Load())
	})
}

func TestReusedNameHasNothingOfTheLastSandbox(t *testing.T) {
	forEachKind(t, func(t *testing.T, c *cluster) {
		slow, fast := c.newReplica(), c.newReplica()
		recreate := func() {
			c.remove(c.sandboxes, "box")
			c.createSandbox("box")
		}
		c.createSandbox("box")
		slow.mustPut(t, "box", allowOnly(1))
		slow.once(writesPolicy, func() {
			recreate()
			fast.mustPut(t, "box", allowOnly(3))
		})
		slow.mustPut(t, "box", allowOnly(2))
		c.requireInSync("box", 1, allowOnly(3))

		recreate()
		require.NoError(t, fast.reconcile(t.Context()))
		c.requireNoPolicy("e2bnet-box")
	})
}

func Test64WritersOnOneSandbox(t *testing.T) {
	forEachKind(t, func(t *testing.T, c *cluster) {
		const writers = 64
		replicas := []*replica{c.newReplica(), c.newReplica(), c.newReplica(), c.newReplica()}
		changes, err := c.policies.Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
		require.NoError(t, err)
		defer changes.Stop()
		c.createSandbox("box")

		var responses [writers]*httptest.ResponseRecorder
		var group sync.WaitGroup
		for i := range writers {
			group.Go(func() { responses[i] = replicas[i%len(replicas)].serve(newPut("box", allowOnly(i))) })
		}
		group.Wait()
		for _, w := range responses {
			require.Equal(t, http.StatusNoContent, w.Code, w.Body.String())
		}
		last, err := replicas[0].load(t.Context(), "box")
		require.NoError(t, err)
		c.requireInSync("box", writers, toJSON(t, last.Network.Egress))

		// A network plugin would never have seen the generation decrease.
		for seen := 0; seen < writers; {
			object, ok := (<-changes.ResultChan()).Object.(*unstructured.Unstructured)
			require.True(t, ok, "the watch ended")
			generation, err := strconv.Atoi(object.GetAnnotations()[generationAnnotation])
			require.NoError(t, err)
			require.Greater(t, generation, seen)
			seen = generation
		}
		var conflicts int32
		for _, r := range replicas {
			conflicts += r.sandboxConflicts.Load()
		}
		require.Positive(t, conflicts, "the writers never conflicted")
		t.Logf("%d resourceVersion conflicts on the Sandbox", conflicts)
	})
}

func TestUpdateOutlivesItsClient(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	c.createSandbox("box")
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	r := c.newReplica()
	r.once(writesPolicy, disconnect)
	r.serve(newPut("box", allowOnly(1)).WithContext(ctx))
	c.requireInSync("box", 1, allowOnly(1))
}

func TestStoreAndApplyFailuresHaveDifferentErrors(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	c.createSandbox("box")
	r := c.newReplica()
	r.before = func(*http.Request) error { return errors.New("no route to the API server") }
	r.requirePut(t, "box", allowOnly(1), http.StatusServiceUnavailable, "unavailable")

	r.before = func(request *http.Request) error {
		if writesPolicy(request) {
			return errors.New("no route to the API server")
		}
		return nil
	}
	r.requirePut(t, "box", allowOnly(2), http.StatusInternalServerError, "network_not_applied")
	require.ErrorContains(t, r.reconcile(t.Context()), "no route")
	r.before = nil
	require.NoError(t, r.reconcile(t.Context()))
	c.requireInSync("box", 1, allowOnly(2))
}

func TestReconcileUndoesEditsAndThenWritesNothing(t *testing.T) {
	forEachKind(t, func(t *testing.T, c *cluster) {
		c.createSandbox("box")
		r := c.newReplica()
		r.mustPut(t, "box", allowOnly(1))
		c.remove(c.policies, "e2bnet-box")
		require.NoError(t, r.reconcile(t.Context()))
		c.requireInSync("box", 1, allowOnly(1))

		open := map[kubepolicy.Kind]string{kubepolicy.NetworkPolicy: `[{}]`, kubepolicy.TrafficPolicy: `{"rules":[{"action":"allow"}]}`}
		c.patch(c.policies, "e2bnet-box", `{"metadata":{"annotations":{"note":"kept"}},"spec":{"egress":`+open[c.kind]+`}}`)
		require.NoError(t, r.reconcile(t.Context()))
		c.requireInSync("box", 1, allowOnly(1))
		require.Equal(t, "kept", c.get(c.policies, "e2bnet-box").GetAnnotations()["note"])

		r.writes.Store(0)
		require.NoError(t, r.reconcile(t.Context()))
		require.Zero(t, r.writes.Load())
	})
}

func TestUnreadableAnnotationOpensNothing(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	c.createSandbox("box")
	r := c.newReplica()
	r.mustPut(t, "box", allowOnly(1))
	r.writes.Store(0)
	for _, text := range []string{``, `null`, `{}`, `{"generation":2}{}`, `{"generation":2,"network":{"egress":{"deny_out":["0.0.0.0/0"]}}}`} {
		c.patch(c.sandboxes, "box", `{"metadata":{"annotations":{"agents.kruise.io/e2bnet-network":`+toJSON(t, text)+`}}}`)
		require.ErrorIs(t, r.reconcile(t.Context()), sandbox.ErrUnreadable, text)
		require.Contains(t, r.info("box").Body.String(), "record_unreadable")
	}
	require.Zero(t, r.writes.Load())
	r.mustPut(t, "box", allowOnly(2))
	c.requireInSync("box", 1, allowOnly(2))
}
