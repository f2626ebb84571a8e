package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
	"github.com/e2bnet/e2bnet/network/egress/internal/head"
	"github.com/e2bnet/e2bnet/network/egress/internal/mask"
)

// grant is what one HTTPS request is given: a rule's headers, and memory.
type grant struct {
	holding
	methods, paths []string
	rule           network.HeaderRule
	headers        map[string]network.Secret
	secrets        []string // to mask; the interception's lock guards them once a hook runs
}

func (i *interception) newGrant() *grant { return &grant{holding: holding{memory: i.Sandbox.Memory}} }

// admit judges a request by the current policy, and fills in its grant. The caller must
// call unpin when the request ends, also after a refusal.
func (i *interception) admit(ctx context.Context, g *grant, request *head.Request) *refusal {
	if g.methods, g.paths = methodsOf(request), pathsOf(request); len(g.methods)*len(g.paths) > maxReadings {
		return tooManyReadings(i.target, request)
	}
	if refused := i.judgeRequest(i.pin(g), i.target, request); refused != nil || g.rule.IsZero() {
		return refused
	}
	return i.fillPlaceholders(ctx, g)
}

// ruleFor applies rules only on port 443, since another port of the same name may be
// another party's service.
func (i *interception) ruleFor(p *flow.Snapshot, g *grant) network.HeaderRule {
	if i.target.Addr.Port() != flow.HTTPSPort {
		return network.HeaderRule{}
	}
	return p.RuleFor(i.target.Host, g.methods, g.paths)
}

// pin returns the current policy, and records that a request uses its rule. Apply stores
// a policy before it reviews flows, and both steps here are under one lock, so no request
// escapes an update.
func (i *interception) pin(g *grant) *flow.Snapshot {
	i.mu.Lock()
	defer i.mu.Unlock()
	p := i.Policy()
	g.rule = i.ruleFor(p, g)
	i.inFlight[g], i.used = !g.rule.IsZero(), true
	return p
}

// retire records that a request has had its whole response.
func (i *interception) retire(g *grant) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.inFlight[g] = false
}

func (i *interception) unpin(g *grant) {
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.inFlight, g)
}

// reviewGrants ends the flow if a request in progress, such as a WebSocket, was sent
// with headers that next would not send.
func (i *interception) reviewGrants(next *flow.Snapshot) {
	i.mu.Lock()
	grants := maps.Clone(i.inFlight)
	i.mu.Unlock()
	for g, hasHeaders := range grants {
		if !hasHeaders {
			continue
		}
		if decision := next.Judge(i.target); !decision.Allowed && decision.Reason != flow.ReasonRerouted {
			i.Abort(&flow.Denial{Destination: i.target.Destination, Decision: decision})
		} else if !g.rule.Equal(i.ruleFor(next, g)) {
			i.Abort(flow.Denied(i.target.Destination, flow.ReasonRerouted))
		}
	}
}

func (i *interception) fillPlaceholders(ctx context.Context, g *grant) *refusal {
	var asked []network.Placeholder // g.secrets has their values
	var err error
	g.headers, err = g.rule.Headers(func(p network.Placeholder) (network.Secret, error) {
		if n := slices.Index(asked, p); n >= 0 {
			return network.NewSecret(g.secrets[n]), nil
		}
		value, err := i.resolvePlaceholder(ctx, p)
		asked, g.secrets = append(asked, p), append(g.secrets, value.Reveal())
		return value, err
	})
	if err != nil {
		return i.unresolved(asked[len(asked)-1], err)
	}
	size := 0
	for _, value := range g.headers {
		size += len(value.Reveal())
	}
	if !g.take(fieldsCost(size, len(g.headers))) {
		return i.outOfMemory()
	}
	return nil
}

func (i *interception) resolvePlaceholder(ctx context.Context, p network.Placeholder) (value network.Secret, err error) {
	resolve := i.inspector.ResolvePlaceholder
	if resolve == nil {
		return network.Secret{}, network.ErrSecretMissing
	}
	err = flow.ErrPanicked
	defer i.Node.SurvivePanic()
	return resolve(network.WithRequestHost(ctx, i.target.Host), i.Sandbox.ID, p)
}

// unresolved does not tell the guest which placeholder failed: the log tells the sandbox's
// owner. It leaves out the resolver's error, which may quote a secret.
func (i *interception) unresolved(p network.Placeholder, err error) *refusal {
	reason, message := connlog.ReasonSecretUnavailable, "the gateway could not resolve a placeholder in the rule for "+i.target.Host
	switch {
	case errors.Is(err, network.ErrSecretMissing):
		reason = connlog.ReasonSecretMissing
	case errors.Is(err, network.ErrSecretRefused):
		reason = connlog.ReasonSecretRefused
	case errors.Is(err, network.ErrHeadersTooLarge):
		reason, message = connlog.ReasonSecretRefused, fmt.Sprintf("%v; shorten the rule for %s", network.ErrHeadersTooLarge, i.target.Host)
	}
	refused := refusalOfFailure(flow.Failure{Reason: reason, Entry: p.Name, Err: fmt.Errorf("a placeholder was not resolved: %s", reason)}, message)
	refused.justThisRequest = true
	return refused
}

// maxEarlierSecretBytes bounds the values of a connection's earlier requests that stay masked.
const maxEarlierSecretBytes = 4 << 10

// masksFor returns what to hide in the response to a request that is sent with header, or
// nil. That includes the secrets of earlier requests, because a faulty server may send
// their responses late. It fails for lack of memory.
func (i *interception) masksFor(g *grant, header http.Header) (_ *mask.Set, ok bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	var values []string
	if len(g.secrets) > 0 {
		values = mask.Credentials(g.secrets, header)
	}
	if slices.ContainsFunc(values, func(value string) bool { return !slices.Contains(i.masked, value) }) {
		room := maxEarlierSecretBytes
		for _, earlier := range i.masked {
			if len(earlier) <= room && !slices.Contains(values, earlier) {
				values, room = append(values, earlier), room-len(earlier)
			}
		}
		size := mask.Size(values...)
		if !i.masksMemory.take(size) {
			return nil, false
		}
		i.masksMemory.give(i.masksSize)
		i.masked, i.masks, i.masksSize = values, mask.New(values...), size
	}
	return i.masks, i.masks == nil || g.take(i.masksSize)
}

// maskResponse is [mask.Exchange.Response], within the sandbox's memory.
func maskResponse(x mask.Exchange, g *grant, response *http.Response) error {
	if response.Header["Content-Encoding"] != nil && !g.take(decompressorBytes) {
		return errNoMemory
	}
	return x.Response(response)
}

func (i *interception) outOfMemory() *refusal { return outOfMemory(i.target) }

// upstreamFailure shows and logs err only if it happened before the request was
// sent. A later error may quote a server that echoes the injected headers.
func (i *interception) upstreamFailure(err error) *refusal {
	message := "the gateway got no valid response from " + i.serverName()
	failure := flow.FailureOf(err)
	switch d := flow.AsDenial(err); {
	case d != nil && d.Destination.Addr.Port() == 0:
		return refusalOf(&flow.Denial{Destination: i.target.Destination, Decision: d.Decision})
	case d != nil:
		return refusalOf(d)
	case errors.Is(err, errNoMemory):
		return i.outOfMemory()
	case failure.Reason == connlog.ReasonCertificate:
		return refusalOfFailure(failure, "the gateway does not trust the certificate of "+i.serverName())
	case errors.Is(err, mask.ErrUnreadable):
		message = fmt.Sprintf("%v; %s must use gzip, deflate or no compression", mask.ErrUnreadable, i.serverName())
	}
	failure.Err = errors.New(message)
	return refusalOfFailure(failure, message)
}
