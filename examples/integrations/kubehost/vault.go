package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net"
	"reflect"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/network"
)

// vault keeps a network's header values and proxy password in a Secret, and out of
// annotations. A Secret never changes: other values get a new one, so that a record
// and its credentials take effect together. It makes no call for a network that has none.
type vault struct {
	secrets dynamic.ResourceInterface
	prefix  kube.Prefix
}

// label marks the vault's own Secrets, and holds the generation that each was made for.
func (v vault) label() string { return v.prefix.Generation() }

// credentials are the data of a Secret.
type credentials struct {
	headers   kube.Headers
	password  network.Secret
	proxyHost string
}

// extract returns c with a placeholder in place of each credential.
func extract(c network.Config, placeholder network.Secret) (network.Config, credentials) {
	found := credentials{headers: kube.Headers{}}
	c = kube.ReplaceHeaders(c, func(ruleKey, header string, value network.Secret) network.Secret {
		if found.headers[ruleKey] == nil {
			found.headers[ruleKey] = map[string]network.Secret{}
		}
		found.headers[ruleKey][header] = value
		return placeholder
	})
	if proxy := c.Egress.Proxy; proxy != nil && !proxy.Password.IsZero() {
		found.proxyHost, _, _ = net.SplitHostPort(strings.TrimSpace(proxy.Address))
		found.password, proxy.Password = proxy.Password, placeholder
	}
	return c, found
}

// secretName returns "" if the record has no credentials.
func (sb record) secretName() string {
	if names, _ := kube.SecretNames(sb.Network); len(names) == 1 {
		return names[0]
	}
	return ""
}

// hide gives sb the network next, in place of before. It returns the Secret to create
// first, or nil if none is needed.
func (v vault) hide(sb *record, before, next network.Config) (*unstructured.Unstructured, error) {
	if _, err := kube.SecretNames(next); err != nil {
		return nil, err
	}
	name := sb.secretName()
	_, old := extract(before, network.Secret{})
	hidden, found := extract(next, kube.Placeholder(name))
	if sb.Network = hidden; reflect.DeepEqual(found, old) || len(found.headers) == 0 && found.password.IsZero() {
		return nil, nil
	}
	name = "e2bnet-" + strings.ToLower(rand.Text())
	sb.Network, _ = extract(next, kube.Placeholder(name))
	headers, err := json.Marshal(found.headers)
	if err != nil {
		return nil, err
	}
	return kube.NewObject(struct {
		metav1.TypeMeta
		Metadata  metav1.ObjectMeta `json:"metadata"`
		Immutable bool              `json:"immutable"`
		Data      map[string][]byte `json:"data"`
	}{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		Metadata: metav1.ObjectMeta{
			Name:            name,
			Labels:          map[string]string{v.prefix.Secret(): name, v.label(): strconv.FormatInt(sb.Generation, 10)},
			Annotations:     map[string]string{v.prefix.Owner(): sb.owner()},
			OwnerReferences: []metav1.OwnerReference{sb.reference()},
		},
		Immutable: true,
		Data:      map[string][]byte{kube.HeadersKey: headers, kube.ValueKey: []byte(found.password.Reveal()), kube.HostsKey: []byte(found.proxyHost)},
	})
}

// reveal returns a record's network as its tenant wrote it. If the Secret is gone, the
// placeholders stay, and the result is not whole.
func (v vault) reveal(ctx context.Context, sb record) (c network.Config, whole bool, err error) {
	name := sb.secretName()
	if name == "" {
		return sb.Network, true, nil
	}
	secret, err := getObject(ctx, v.secrets, name)
	if secret == nil || secret.GetAnnotations()[v.prefix.Owner()] != sb.owner() {
		return sb.Network, false, err
	}
	headers := kube.SecretHeaders(secret)
	c = kube.ReplaceHeaders(sb.Network, func(ruleKey, header string, _ network.Secret) network.Secret { return headers[ruleKey][header] })
	if proxy := c.Egress.Proxy; proxy != nil && !proxy.Password.IsZero() {
		proxy.Password = network.NewSecret(kube.SecretData(secret, kube.ValueKey))
	}
	return c, true, nil
}

// isObsolete is false for the Secret of a later generation, whose record another replica is about to save.
func (v vault) isObsolete(secret *unstructured.Unstructured, sb record) bool {
	generation, _ := strconv.ParseInt(secret.GetLabels()[v.label()], 10, 64)
	return secret.GetName() != sb.secretName() && (generation <= sb.Generation || secret.GetAnnotations()[v.prefix.Owner()] != sb.owner())
}

func ownerNames(secret *unstructured.Unstructured) (names []string) {
	for _, owner := range secret.GetOwnerReferences() {
		names = append(names, owner.Name)
	}
	return names
}
