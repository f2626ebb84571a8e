package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
)

const maxLogBytes = 8 << 20

// ReadLog asks the agent on the node of a sandbox's pod. The log ends with the pod.
func (p *pods) ReadLog(ctx context.Context, id string) (log connlog.Log, err error) {
	name, err := p.host.nameOf(ctx, id)
	if err != nil {
		return log, err
	}
	sb, err := p.host.load(ctx, name)
	if err == nil && !hasID(sb.resource, id) { // it has passed to another tenant
		err = sandbox.ErrNotFound
	}
	if err != nil || sb.pod() == nil {
		return log, err
	}
	report := kube.PodReport(sb.pod())
	if report.Owner != sb.owner() {
		return log, errors.New("no agent has reported on the pod for its current tenant")
	}
	node, _, _ := unstructured.NestedString(sb.pod().Object, "status", "hostIP")
	url := "https://" + net.JoinHostPort(node, strconv.Itoa(report.LogPort)) + kube.LogPath(p.host.namespace, name)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return log, err
	}
	transport, err := p.identify(request, report.Certificate)
	if err != nil {
		return log, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return log, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		cause, _ := io.ReadAll(io.LimitReader(response.Body, 500))
		return log, fmt.Errorf("the agent at %s responded with %s: %q", node, response.Status, cause)
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxLogBytes)).Decode(&log)
	return log, err
}

// identify returns a transport that trusts only the certificate with that digest. It proves
// who kubehost is with its client certificate, or else with a token that only reads logs.
func (p *pods) identify(request *http.Request, digest string) (*http.Transport, error) {
	config := &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, // the pod's status names the certificate, in place of a CA
		VerifyConnection: func(state tls.ConnectionState) error {
			if kube.Digest(string(state.PeerCertificates[0].Raw)) != digest {
				return errors.New("the certificate is not the one that the agent reported")
			}
			return nil
		},
	}
	transport := &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}
	if cluster := p.host.client.Config; cluster.CertFile != "" || len(cluster.CertData) > 0 {
		own, err := rest.TLSConfigFor(cluster)
		if err != nil {
			return nil, err
		}
		config.GetClientCertificate = own.GetClientCertificate
		return transport, nil
	}
	token, err := p.token.get(request.Context(), p.host.client)
	request.Header.Set("Authorization", "Bearer "+token)
	return transport, err
}

// logToken is a token of kubehost's own service account, for [kube.LogAudience].
type logToken struct {
	mu      sync.Mutex
	text    string
	renewAt time.Time
}

func (t *logToken) get(ctx context.Context, client *kube.Client) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Now().Before(t.renewAt) {
		return t.text, nil
	}
	version := schema.GroupVersion{Group: "authentication.k8s.io", Version: "v1"}
	self, err := kube.Review[struct{ UserInfo struct{ Username string } }](ctx, client.Resource(version.WithResource("selfsubjectreviews")),
		metav1.TypeMeta{APIVersion: version.String(), Kind: "SelfSubjectReview"}, "", struct{}{})
	if err != nil {
		return "", err
	}
	account, ok := strings.CutPrefix(self.UserInfo.Username, "system:serviceaccount:")
	if !ok {
		return "", fmt.Errorf("%s cannot ask for a token that only reads logs; run kubehost as a service account", self.UserInfo.Username)
	}
	namespace, name, _ := strings.Cut(account, ":")
	const lifetime = 10 * time.Minute // the least that Kubernetes allows
	issued, err := kube.Review[struct{ Token string }](ctx, client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}).Namespace(namespace),
		metav1.TypeMeta{APIVersion: version.String(), Kind: "TokenRequest"}, name, struct {
			Audiences []string `json:"audiences"`
			Seconds   int      `json:"expirationSeconds"`
		}{[]string{kube.LogAudience}, int(lifetime.Seconds())}, "token")
	if err == nil {
		t.text, t.renewAt = issued.Token, time.Now().Add(lifetime/2)
	}
	return issued.Token, err
}
