package e2bhttp_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

func TestOnResponseGetsTheDuration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		api := newAPI(t, func(s *setup) {
			s.handler.OnResponse = func(_ *http.Request, route string, status int, elapsed time.Duration) {
				got = append(got, fmt.Sprint(route, " ", status, " ", elapsed))
			}
		})
		path := api.create("")
		api.during(sandboxtest.CallApplyNetwork, func() error { time.Sleep(time.Second); return errFault })
		api.send("PUT "+path+"/network", "{}")
		assert.Equal(t, []string{"POST /sandboxes 201 0s", "PUT /sandboxes/{sandboxID}/network 500 1s"}, got)
	})
}
