//go:build linux

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
)

func TestConditionsThatCannotBeWrittenDelayNoUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods []string
		for i := range 20 { // more than there are workers
			pods = append(pods, fmt.Sprintf(`{"metadata":{"namespace":"sandboxes","name":"pod%d"},"spec":{"hostNetwork":true}}`, i))
		}
		var patches atomic.Int32
		client, err := kube.NewClient(&rest.Config{Host: "http://api.invalid", Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			w := httptest.NewRecorder()
			w.Header().Set("Content-Type", "application/json")
			switch {
			case r.Method == http.MethodPatch:
				patches.Add(1)
				return hang(r)
			case r.FormValue("sendInitialEvents") != "":
				w.WriteHeader(http.StatusBadRequest) // the client lists instead
			case r.FormValue("watch") != "":
				return hang(r)
			default:
				_, _ = fmt.Fprintf(w, `{"apiVersion":"v1","kind":"PodList","items":[%s]}`, strings.Join(pods, ","))
			}
			return w.Result(), nil
		})})
		require.NoError(t, err)
		a := newAgent(t.Context(), settings{prefix: kube.PlainPrefix}, client)
		a.attachments, a.logs = &attachments{}, &logServer{}
		go a.runWorkers(t.Context())
		require.NoError(t, a.podsOf("sandboxes").Wait(t.Context()))
		synctest.Wait()
		require.NotZero(t, patches.Load())
		require.Zero(t, a.work.Len(), "some pods are still waiting for their network")
	})
}
