//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/e2bnet/e2bnet/examples/integrations/internal/kube"
	"github.com/e2bnet/e2bnet/internal/hostlist"
	"github.com/e2bnet/e2bnet/network"
)

// secrets watches the Secrets that this node's pods name, and no others.
type secrets struct {
	running  context.Context
	client   *kube.Client
	prefix   kube.Prefix
	onChange func(podKey)

	mu      sync.RWMutex
	watches map[secretKey]*secretWatch
}

type secretKey struct{ namespace, name string }

// A secretWatch has the Secrets whose label has one name, by owner.
type secretWatch struct {
	*kube.Cache
	stop  context.CancelFunc
	users map[string]podKey // by attachment ID
	due   time.Time         // when updates stop waiting for the first read
}

// firstRead limits how long a new watch delays updates. All pods share the workers that wait.
const firstRead = 3 * time.Second

func newSecrets(running context.Context, client *kube.Client, prefix kube.Prefix, onChange func(podKey)) *secrets {
	return &secrets{running: running, client: client, prefix: prefix, onChange: onChange, watches: map[secretKey]*secretWatch{}}
}

func secretNames(c network.Config) []string {
	names, _ := kube.SecretNames(c) // with too many, none is resolved
	return slices.DeleteFunc(names, func(name string) bool { return len(validation.IsValidLabelValue(name)) > 0 })
}

// watch starts to follow the secrets that c names, and returns their watches.
func (s *secrets) watch(at attachment, c network.Config) (watches []*secretWatch) {
	names := secretNames(c)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		key := secretKey{at.Pod.Namespace, name}
		if s.watches[key] == nil {
			s.watches[key] = s.start(key)
		}
		s.watches[key].users[at.ID] = at.Pod
		watches = append(watches, s.watches[key])
	}
	return watches
}

func (s *secrets) start(key secretKey) *secretWatch {
	ctx, stop := context.WithCancel(s.running)
	w := &secretWatch{stop: stop, users: map[string]podKey{}, due: time.Now().Add(firstRead)}
	changed := func() {
		s.mu.RLock()
		defer s.mu.RUnlock()
		for _, pod := range w.users {
			s.onChange(pod)
		}
	}
	// A secret's name has no case, but a selector has.
	selector := fmt.Sprintf("%s in (%s,%s,%s)", s.prefix.Secret(), key.name, strings.ToLower(key.name), strings.ToUpper(key.name))
	w.Cache = s.client.NewCache(kube.Query{
		Resource: kube.Secrets, Namespace: key.namespace, Labels: selector,
		Omit: [][]string{{"metadata", "managedFields"}},
		Keys: func(secret *unstructured.Unstructured) []string {
			return []string{secret.GetAnnotations()[s.prefix.Owner()]}
		},
		OnChange: func(*unstructured.Unstructured) { changed() },
	})
	go w.Run(ctx)
	go func() { _ = w.Wait(ctx); changed() }()
	return w
}

// isRead waits for the first read, until it is due.
func (w *secretWatch) isRead(ctx context.Context) bool {
	ctx, cancel := context.WithDeadline(ctx, w.due)
	defer cancel()
	return w.Wait(ctx) == nil
}

// keepOnly ends at's use of the secrets that none of the configs names.
func (s *secrets) keepOnly(at attachment, configs []network.Config) {
	var kept []string
	for _, c := range configs {
		kept = append(kept, secretNames(c)...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, w := range s.watches {
		if !slices.Contains(kept, key.name) {
			delete(w.users, at.ID)
		}
		if len(w.users) == 0 {
			w.stop()
			delete(s.watches, key)
		}
	}
}

// find returns the Secret that a pod gets for a name.
func (s *secrets) find(at attachment, name string) (*unstructured.Unstructured, error) {
	var found []*unstructured.Unstructured
	s.mu.RLock()
	for key, w := range s.watches {
		if strings.EqualFold(key.name, name) && w.users[at.ID] == at.Pod {
			found = append(found, w.Find(at.Owner)...)
		}
	}
	s.mu.RUnlock()
	// Two spellings of a name can find the same Secret.
	found = slices.CompactFunc(found, func(a, b *unstructured.Unstructured) bool { return a.GetName() == b.GetName() })
	switch len(found) {
	case 0:
		return nil, network.ErrSecretMissing
	case 1:
		return found[0], nil
	default:
		return nil, fmt.Errorf("%w: several Secrets have its name and owner", network.ErrSecretRefused)
	}
}

// value returns what a secret gives for one host. A Secret with no hosts gives nothing.
func (s *secrets) value(at attachment, name, host string) (network.Secret, error) {
	secret, err := s.find(at, name)
	if err != nil {
		return network.Secret{}, err
	}
	if !slices.ContainsFunc(splitList(kube.SecretData(secret, kube.HostsKey)), func(entry string) bool { return covers(entry, host) }) {
		return network.Secret{}, network.ErrSecretRefused
	}
	// A file given to kubectl create secret usually ends with a line break.
	value := strings.TrimRight(kube.SecretData(secret, kube.ValueKey), "\r\n")
	if value == "" {
		return network.Secret{}, network.ErrSecretMissing
	}
	return network.NewSecret(value), nil
}

// covers also takes an address, which a proxy may have in place of a name.
func covers(entry, host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		listed, _ := netip.ParseAddr(entry)
		return listed == addr
	}
	hosts, err := hostlist.Parse(entry)
	return err == nil && hosts.Allows(host)
}

func (a *agent) resolvePlaceholder(ctx context.Context, id string, p network.Placeholder) (network.Secret, error) {
	at, ok := a.attachments.get(id)
	if !ok || p.Kind != network.PlaceholderSecret {
		return network.Secret{}, network.ErrSecretMissing
	}
	return a.secrets.value(at, p.Name, network.RequestHost(ctx))
}

// fill returns the network that a pod asked for, with the values that the gateway does
// not resolve for each request: [kube.Headers] and the proxy's password. Where one is
// missing, the traffic that needs it fails, and the rest of the network still holds.
func (s *secrets) fill(ctx context.Context, at attachment) (c network.Config, found problem) {
	read := func(c network.Config) {
		for _, w := range s.watch(at, c) {
			if !w.isRead(ctx) {
				found = problem{"SecretUnavailable", "the agent cannot read the pod's Secrets; check that it may list and watch them"}
			}
		}
	}
	read(at.Requested)
	c = kube.ReplaceHeaders(at.Requested, func(ruleKey, header string, value network.Secret) network.Secret {
		if name, ok := kube.WholePlaceholder(value); ok {
			if secret, err := s.find(at, name); err == nil {
				if stored, ok := kube.SecretHeaders(secret)[ruleKey][header]; ok {
					return stored
				}
			}
		}
		return value
	})
	if proxy := c.Egress.Proxy; proxy != nil {
		if name, ok := kube.WholePlaceholder(proxy.Password); ok {
			host, _, _ := net.SplitHostPort(strings.TrimSpace(proxy.Address))
			var err error
			if proxy.Password, err = s.value(at, name, host); err != nil && found == (problem{}) {
				found = problem{"SecretUnavailable", fmt.Sprintf("egressProxy.password: %v; the Secret %s needs the pod's owner, a value, and %s among its hosts", err, name, host)}
			}
		}
	}
	read(c)
	return c, found
}
