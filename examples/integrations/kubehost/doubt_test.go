package main

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/e2bnet/e2bnet/network/kubepolicy"
	"github.com/e2bnet/e2bnet/sandbox"
)

// restore replaces a Sandbox as a backup tool does: with a new UID, no status, and one manager for every field.
func (c *cluster) restore(id string) {
	backup := c.get(c.sandboxes, id)
	c.remove(c.sandboxes, id)
	backup.SetUID("")
	backup.SetResourceVersion("")
	backup.SetManagedFields(nil)
	_, err := c.sandboxes.Create(c.t.Context(), backup, metav1.CreateOptions{FieldManager: "backup-tool"})
	require.NoError(c.t, err)
}

func TestLockDownStaysWhileItsRecordIsInDoubt(t *testing.T) {
	forEachKind(t, func(t *testing.T, c *cluster) {
		r := c.newReplica()
		version1 := func(id string) { c.storeAsVersion1(id, "kubehost"); c.applyAsVersion1(id) }
		removeAnnotation := func(id string) {
			r.mustPut(t, id, fixtureNetwork)
			c.patch(c.sandboxes, id, `{"metadata":{"annotations":{"`+networkAnnotation+`":null}}}`)
		}
		for id, arrange := range map[string]func(id string){
			"restored":         func(id string) { version1(id); c.restore(id) },
			"back-in-the-pool": func(id string) { version1(id); c.recycle(id) },
			"removed":          removeAnnotation,
			"removed-recycled": func(id string) { c.recycle(id); c.claim(id, "bob", longAgo, nil); removeAnnotation(id) },
			"only-the-notice": func(id string) {
				removeAnnotation(id)
				c.annotate(id, "kubehost", map[string]string{legacyAnnotation: movedNotice})
			},
			"set-in-the-pool": func(id string) { c.recycle(id); r.mustPut(t, id, fixtureNetwork); c.claim(id, "bob", longAgo, nil) },
		} {
			c.createSandbox(id)
			c.claim(id, "alice", longAgo, nil)
			arrange(id)
			before := c.get(c.policies, "e2bnet-"+id)

			err := r.reconcile(t.Context())
			require.ErrorIs(t, err, sandbox.ErrUnreadable, id)
			require.ErrorContains(t, err, "the Sandbox "+id+" is in doubt")
			after := c.get(c.policies, "e2bnet-"+id)
			require.Equal(t, before.Object["spec"], after.Object["spec"], id)
			require.Equal(t, c.get(c.sandboxes, id).GetUID(), after.GetOwnerReferences()[0].UID, id)
			require.Equal(t, http.StatusInternalServerError, r.info(id).Code, id)

			r.mustPut(t, id, allowOnly(1))
			c.requireInSync(id, 1, allowOnly(1))
			require.NoError(t, r.reconcile(t.Context()), id)
		}
	})
}

func (c *cluster) requireDenyAllObject(id string) {
	c.t.Helper()
	require.NotContains(c.t, c.get(c.policies, "e2bnet-"+id).Object["spec"], "egress")
}

func TestRestoredSandboxWithNoObjectIsClosed(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	c.createSandbox("box")
	c.claim("box", "alice", longAgo, nil)
	c.storeAsVersion1("box", "kubehost")
	c.restore("box")
	r := c.newReplica()
	for range 2 { // the object that closes it is no evidence for the record
		require.ErrorIs(t, r.reconcile(t.Context()), sandbox.ErrUnreadable)
		c.requireDenyAllObject("box")
	}
}

func TestStoredNetworkThatNoRequestCouldSetStillOpens(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	c.createSandbox("box")
	c.annotate("box", "kubehost", map[string]string{networkAnnotation: `{"generation":2,"claim":{},"network":{"egress":{"allowOut":["203.0.113.7"]}}}`})
	r := c.newReplica()
	require.NoError(t, r.reconcile(t.Context()))
	c.requireInSync("box", 2, `{"allowOut":["203.0.113.7"]}`)
	require.JSONEq(t, `{"sandboxID":"box","network":{"allowOut":["203.0.113.7"]}}`, r.info("box").Body.String())
	r.requirePut(t, "box", `{"allowOut":["203.0.113.7"]}`, http.StatusBadRequest, "denyOut")
	r.mustPut(t, "box", allowOnly(1))
}

func TestRecordThatCannotBeRenderedLeavesNothingOpen(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	c.createSandbox("box")
	c.annotate("box", "kubehost", map[string]string{
		networkAnnotation: `{"generation":2,"claim":{},"network":{"egress":{"allowOut":["example.com"],"denyOut":["0.0.0.0/0"]}}}`,
	})
	require.ErrorContains(t, c.newReplica().reconcile(t.Context()), "example.com")
	c.requireDenyAllObject("box")
}

func TestOpenKruisesIDsWork(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	c.createSandbox("box")
	c.patch(c.sandboxes, "box", `{"metadata":{"labels":{"agents.kruise.io/sandbox-id":"aebagbafaydqq"}}}`)
	watching := c.newReplica().watching(t)
	require.NoError(t, watching.sandboxCache.Wait(t.Context()))
	generation := 0
	for _, r := range []*replica{c.newReplica(), watching} {
		for _, id := range []string{"box", c.namespace + "--box", "aebagbafaydqq"} {
			generation++
			r.mustPut(t, id, allowOnly(generation))
			c.requireInSync("box", generation, allowOnly(generation))
			require.JSONEq(t, `{"sandboxID":"`+id+`","network":`+allowOnly(generation)+`}`, r.info(id).Body.String())
		}
		r.requirePut(t, "elsewhere--box", `{}`, http.StatusNotFound, "sandbox_not_found")
	}

	c.createSandbox("other")
	c.patch(c.sandboxes, "other", `{"metadata":{"labels":{"agents.kruise.io/sandbox-id":"box"}}}`)
	eventually(t, "an ID of two sandboxes is taken for one", func() bool { return watching.info("box").Code == http.StatusConflict })
}

func TestInternetLabelIsReadAndKeptInStep(t *testing.T) {
	c := newCluster(t, kubepolicy.NetworkPolicy)
	c.createSandbox("box")
	const closed = `{"metadata":{"labels":{"` + internetLabel + `":"false"}}}`
	c.patch(c.sandboxes, "box", closed)
	c.patch(c.sandboxes, "box", `{"spec":{"template":`+closed+`}}`)
	r := c.newReplica()
	require.JSONEq(t, `{"sandboxID":"box","allowInternetAccess":false}`, r.info("box").Body.String())
	require.NoError(t, r.reconcile(t.Context()))
	c.requireDenyAllObject("box")

	for _, step := range []struct{ body, label string }{
		{`{}`, "false"}, {`{"allow_internet_access":true}`, "true"}, {`{"allow_internet_access":false}`, "false"},
	} {
		r.mustPut(t, "box", step.body)
		resource := c.get(c.sandboxes, "box")
		require.Equal(t, step.label, resource.GetLabels()[internetLabel], step.body)
		require.Contains(t, toJSON(t, resource.Object["spec"]), `"`+internetLabel+`":"`+step.label+`"`, step.body)
		require.Contains(t, r.info("box").Body.String(), `"allowInternetAccess":`+step.label)
	}
}
