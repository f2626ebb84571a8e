//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/network"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// podWithSecret returns a pod whose rule names a secret, and the secrets of an agent with that API server.
func podWithSecret(t *testing.T, name string, api roundTripper) (attachment, *secrets) {
	client, err := kube.NewClient(&rest.Config{Host: "http://api.invalid", Transport: api})
	require.NoError(t, err)
	at := attachment{Pod: podKey{"sandboxes", "job"}}
	at.Requested, err = parseNetwork(kube.Profile(), network.Config{}, withKey("${e2b.secrets."+name+"}", "api.example.org"))
	require.NoError(t, err)
	return at, newSecrets(t.Context(), client, kube.PlainPrefix, func(podKey) {})
}

func hang(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, context.Canceled
}

// Each wait holds one of the workers that all pods share.
func TestSecretsThatCannotBeReadDelayOnlyTheFirstUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		at, s := podWithSecret(t, "token", hang)
		start := time.Now()
		for range 3 {
			_, found := s.fill(t.Context(), at)
			require.Equal(t, "SecretUnavailable", found.reason)
		}
		require.Equal(t, firstRead, time.Since(start))
	})
}

func TestASecretsLabelMayBeWrittenAsInItsPlaceholder(t *testing.T) {
	for _, c := range []struct{ placeholder, label string }{{"My_Token", "My_Token"}, {"My_Token", "my_token"}, {"my_token", "MY_TOKEN"}} {
		at, s := podWithSecret(t, c.placeholder, func(r *http.Request) (*http.Response, error) {
			w := httptest.NewRecorder()
			w.Header().Set("Content-Type", "application/json")
			selector, err := labels.Parse(r.FormValue("labelSelector"))
			switch {
			case r.FormValue("sendInitialEvents") != "":
				w.WriteHeader(http.StatusBadRequest) // the client lists instead
			case r.FormValue("watch") != "":
				return hang(r)
			case err == nil && selector.Matches(labels.Set{kube.PlainPrefix.Secret(): c.label}):
				_, _ = fmt.Fprint(w, `{"apiVersion":"v1","kind":"SecretList","items":[{"metadata":{"name":"it"}}]}`)
			default:
				_, _ = fmt.Fprint(w, `{"apiVersion":"v1","kind":"SecretList","items":[]}`)
			}
			return w.Result(), nil
		})
		s.fill(t.Context(), at)
		_, err := s.find(at, "my_token") // as the gateway asks
		require.NoError(t, err, c)
	}
}
