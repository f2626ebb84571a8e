//go:build linux

package main

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
)

var (
	errUnknownCaller = errors.New("send a bearer token or a client certificate that the cluster knows")
	errForbidden     = errors.New("the caller may not get pods/log for that pod")
)

// access asks Kubernetes who may read a pod's logs.
type access struct {
	client *kube.Client
	// granted spares the API server while a caller follows a log.
	granted *cache.LRUExpireCache
	// reviews keeps strangers from flooding the API server through the agent.
	reviews flowcontrol.RateLimiter
}

const grantLifetime = 10 * time.Second

func newAccess(client *kube.Client) *access {
	return &access{client, cache.NewLRUExpireCache(1024), flowcontrol.NewTokenBucketRateLimiter(50, 200)}
}

// user is the API's UserInfo.
type user struct {
	Username string              `json:"username"`
	UID      string              `json:"uid"`
	Groups   []string            `json:"groups"`
	Extra    map[string][]string `json:"extra"`
}

func (a *access) check(r *http.Request, pod podKey) (err error) {
	token, hasToken := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	chain := r.TLS.PeerCertificates
	grant := struct {
		pod                podKey
		token, certificate string
	}{pod: pod, token: kube.Digest(token)}
	if len(chain) > 0 {
		grant.certificate = kube.Digest(string(chain[0].Raw))
	}
	if _, ok := a.granted.Get(grant); ok {
		return nil
	}
	var caller user
	switch {
	case !hasToken && len(chain) == 0:
		return errUnknownCaller
	case !a.reviews.TryAccept():
		return errors.New("too many requests")
	case hasToken:
		caller, err = a.userOfToken(r.Context(), token)
	default:
		caller, err = a.userOfCertificate(r.Context(), chain)
	}
	if err == nil {
		err = a.authorize(r.Context(), caller, pod)
	}
	if err == nil {
		a.granted.Add(grant, true, grantLifetime)
	}
	return err
}

// userOfToken takes a token for the log alone, or else one for the API server.
func (a *access) userOfToken(ctx context.Context, token string) (user, error) {
	type spec struct {
		Token     string   `json:"token"`
		Audiences []string `json:"audiences,omitempty"`
	}
	type status struct {
		Authenticated bool
		User          user
		Audiences     []string
	}
	version := schema.GroupVersion{Group: "authentication.k8s.io", Version: "v1"}
	for _, audiences := range [][]string{{kube.LogAudience}, nil} {
		review, err := kube.Review[status](ctx, a.client.Resource(version.WithResource("tokenreviews")),
			metav1.TypeMeta{APIVersion: version.String(), Kind: "TokenReview"}, "", spec{token, audiences})
		if err != nil || review.Authenticated && (audiences == nil || slices.Contains(review.Audiences, kube.LogAudience)) {
			return review.User, err
		}
	}
	return user{}, errUnknownCaller
}

// userOfCertificate reads a certificate as the API server does, which publishes its CA for this purpose.
func (a *access) userOfCertificate(ctx context.Context, chain []*x509.Certificate) (user, error) {
	configMaps := a.client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}).Namespace(metav1.NamespaceSystem)
	published, err := configMaps.Get(ctx, "extension-apiserver-authentication", metav1.GetOptions{})
	if err != nil {
		return user{}, err
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	roots, _, _ := unstructured.NestedString(published.Object, "data", "client-ca-file")
	options.Roots.AppendCertsFromPEM([]byte(roots))
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return user{}, errUnknownCaller
	}
	return user{Username: chain[0].Subject.CommonName, Groups: chain[0].Subject.Organization}, nil
}

func (a *access) authorize(ctx context.Context, caller user, pod podKey) error {
	type spec struct {
		User     string              `json:"user"`
		UID      string              `json:"uid"`
		Groups   []string            `json:"groups"`
		Extra    map[string][]string `json:"extra"`
		Resource map[string]string   `json:"resourceAttributes"`
	}
	version := schema.GroupVersion{Group: "authorization.k8s.io", Version: "v1"}
	review, err := kube.Review[struct{ Allowed bool }](ctx, a.client.Resource(version.WithResource("subjectaccessreviews")),
		metav1.TypeMeta{APIVersion: version.String(), Kind: "SubjectAccessReview"}, "",
		spec{caller.Username, caller.UID, caller.Groups, caller.Extra, map[string]string{
			"verb": "get", "resource": "pods", "subresource": "log", "namespace": pod.Namespace, "name": pod.Name,
		}})
	if err == nil && !review.Allowed {
		return fmt.Errorf("%s: %w", caller.Username, errForbidden)
	}
	return err
}
