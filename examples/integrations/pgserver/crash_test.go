//go:build unix

package main

import (
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Two replicas alternate: one serves and is killed, while the other reconciles.
func TestSIGKILLLosesNothingAndOrphansNothing(t *testing.T) {
	const kills = 200
	d := newDeployment(t)
	victim, next := d.start(t), d.start(t)
	w := newWorkload(victim.newKey(t).Key)
	random := rand.New(rand.NewPCG(2, 0))
	caught := map[string]map[string]bool{} // IDs, by what was left unfinished

	for range kills {
		w.during(t, victim, func() {
			time.Sleep(time.Duration(random.Int64N(int64(200 * time.Millisecond))))
			_, err := victim.end(syscall.SIGKILL)
			require.EqualError(t, err, "signal: killed")
		})
		for _, sb := range d.records(t) {
			if kind := unfinished(sb); caught[kind] == nil {
				caught[kind] = map[string]bool{sb.ID: true}
			} else {
				caught[kind][sb.ID] = true
			}
		}
		victim, next = next, d.start(t)
	}
	for _, kind := range []string{"starting", "unapplied", "pausing", "resuming", "stopping"} {
		require.NotEmpty(t, caught[kind], "no kill left a sandbox %s, so the test shows nothing of that", kind)
		t.Logf("left %s: %d", kind, len(caught[kind]))
	}
	w.requireNothingLost(t, d, next)
}

// outages begin an outage of the database, and return what ends it.
func outages() map[string]func(*testing.T, deployment) (end func()) {
	return map[string]func(*testing.T, deployment) func(){
		"stopped": func(t *testing.T, d deployment) func() { d.Stop(t); return func() { d.Start(t) } },
		"crashed": func(t *testing.T, d deployment) func() { d.Crash(t); return func() { d.Start(t) } },
		"hanging": func(t *testing.T, d deployment) func() { return d.Freeze(t) },
	}
}

// awaitService also gets rid of the connections that the outage has broken.
func awaitService(t *testing.T, d deployment, r *replica, key string) {
	t.Helper()
	successes := 0
	await(t, "service to resume", func() bool {
		for range 2 * connections {
			if a := r.call(key, "GET /v2/sandboxes", ""); a.status == 200 && d.db.Ping() == nil {
				successes++
			} else {
				require.Contains(t, []int{200, 503}, a.status, a.body)
				successes = 0
			}
		}
		return successes >= 2*connections
	})
}

func TestOutageGives503AndReapsNothing(t *testing.T) {
	for name, begin := range outages() {
		t.Run(name, func(t *testing.T) {
			d := newDeployment(t)
			r := d.start(t)
			key := r.newKey(t)
			paths := map[string]string{} // the admin key needs no database, so it gets further
			for _, key := range []string{admin, key.Key} {
				paths[key] = "/sandboxes/" + r.create(t, key, secretNetwork).SandboxID
			}
			records, guests := d.records(t), r.guests(t)

			end := begin(t, d)
			var asking sync.WaitGroup
			for caller, path := range paths {
				for request, body := range map[string]string{
					"GET " + path: "", "DELETE " + path: "", "PUT " + path + "/network": "{}", "POST " + path + "/pause": "",
					"POST " + path + "/connect": `{"timeout":1}`, "POST " + path + "/timeout": `{"timeout":0}`,
					"GET /sandboxes/missing": "", "GET /v2/sandboxes": "", "POST /sandboxes": createBody("{}"),
					"GET /api-keys": "", "POST /api-keys": `{"name":"new"}`, "DELETE /api-keys/" + key.ID: "",
				} {
					asking.Go(func() {
						started := time.Now()
						a := r.call(caller, request, body)
						assert.Equal(t, 503, a.status, "%s: %s", request, a.body)
						// Writers of one sandbox queue, for at most the Service's five seconds.
						assert.Less(t, time.Since(started), 10*time.Second, request)
					})
				}
			}
			asking.Wait()
			time.Sleep(2 * time.Second) // two passes of Reconcile
			end()

			awaitService(t, d, r, key.Key)
			// A create that got its 503 during a hang may land now, and is then removed.
			await(t, "the failed create to go", func() bool { return len(d.records(t)) <= len(records) })
			require.Equal(t, records, d.records(t))
			require.Equal(t, guests, r.guests(t))
			r.call(key.Key, "PUT "+paths[key.Key]+"/network", "{}").must(t, 204)

			printed, err := r.end(syscall.SIGTERM)
			require.NoError(t, err)
			require.Contains(t, printed, "WARN reconcile", "Reconcile never met the outage")
		})
	}
}

func TestOutagesInTheMiddleOfRequestsLoseNothing(t *testing.T) {
	d := newDeployment(t)
	r := d.start(t)
	w := newWorkload(r.newKey(t).Key, "unavailable", "network_not_applied")
	for _, name := range []string{"crashed", "hanging", "stopped", "crashed", "hanging", "crashed"} {
		w.during(t, r, func() {
			time.Sleep(300 * time.Millisecond)
			end := outages()[name](t, d)
			if name == "hanging" {
				// Long enough that a call times out, and its undoing is sent too.
				time.Sleep(statementTimeout + time.Second)
			}
			end()
		})
		awaitService(t, d, r, w.key)
	}
	w.requireNothingLost(t, d, r)
}
