//go:build unix

package main

import (
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRacingAddsAndRemovesOnTwoReplicasLoseNothing(t *testing.T) {
	d := newDeployment(t)
	replicas := []*replica{d.start(t), d.start(t)}
	var removed, added []string
	for i := range 100 {
		removed, added = append(removed, fmt.Sprint("203.0.113.", i)), append(added, fmt.Sprint("198.51.100.", i))
	}
	list := ""
	for _, entry := range removed {
		list += fmt.Sprintf("%q,", entry)
	}
	path := "/sandboxes/" + replicas[0].create(t, admin, `{"allowOut":[`+list+`"kept.example"],"denyOut":["0.0.0.0/0"]}`).SandboxID

	var racing sync.WaitGroup
	for i := range 100 {
		for j, body := range []string{`{"add":{"allowOut":["` + added[i] + `"]}}`, `{"remove":{"allowOut":["` + removed[i] + `"]}}`} {
			racing.Go(func() {
				a := replicas[(i+j)%2].call(admin, "PATCH "+path+"/network", body)
				assert.Equal(t, 204, a.status, a.body)
			})
		}
	}
	racing.Wait()
	want, guest := slices.Concat(added, []string{"kept.example"}), replicas[0].guests(t)[0]
	require.ElementsMatch(t, want, decode[view](t, replicas[1].call(admin, "GET "+path, "").must(t, 200)).Network.AllowOut)
	require.ElementsMatch(t, want, guest.AllowOut)
	require.EqualValues(t, 201, guest.Generation)
}

func TestAnEntryExpiresThoughTheReplicaThatAddedItIsDead(t *testing.T) {
	d := newDeployment(t)
	first, second := d.start(t, "-extensions"), d.start(t, "-extensions")
	path := "/sandboxes/" + first.create(t, admin, `{"allowOut":["kept.example"],"denyOut":["0.0.0.0/0"]}`).SandboxID
	first.call(admin, "PATCH "+path+"/network", `{"add":{"allowOut":["brief.example for 2s"]}}`).must(t, 204)
	_, _ = first.end(syscall.SIGKILL)
	await(t, "the entry to end", func() bool { return second.guests(t)[0].Generation == 3 })
	require.Equal(t, []string{"kept.example"}, second.guests(t)[0].AllowOut)
}
