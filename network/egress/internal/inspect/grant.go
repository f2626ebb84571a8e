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

// grant is what one request is given: memory and, over HTTPS, a rule's headers.
type grant struct {
	holding
	methods, paths []string // each that a server may take the request to have
	rule           network.HeaderRule
	headers        map[string]network.Secret
	secrets        []string // to mask; the connection's lock guards them once a hook runs
}

func (c *connection) newGrant() *grant { return &grant{holding: holding{memory: c.Sandbox.Memory}} }

// admitWithRule is admit, and also fills in the headers of the request's rule.
func (i *interception) admitWithRule(ctx context.Context, g *grant, request *head.Request) *refusal {
	if refused := i.admit(g, request); refused != nil || g.rule.IsZero() {
		return refused
	}
	return i.fillPlaceholders(ctx, g)
}

// ruleFor applies rules only on port 443, since another port of the same name may be
// another party's service.
func (c *connection) ruleFor(p *flow.Snapshot, g *grant) network.HeaderRule {
	if !c.target.TerminatesTLS || c.target.Addr.Port() != flow.HTTPSPort || g.hasTooManyReadings() {
		return network.HeaderRule{}
	}
	return p.RuleFor(c.target.Host, g.methods, g.paths)
}

// pin returns the current policy, and records that a request relies on it. Apply stores
// a policy before it reviews flows, and both steps here are under one lock, so no request
// escapes an update.
func (c *connection) pin(g *grant) *flow.Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.Policy()
	g.rule = c.ruleFor(p, g)
	c.inFlight[g], c.used = true, true
	return p
}

// retire records that a request has had its whole response.
func (c *connection) retire(g *grant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight[g] = false
}

func (c *connection) unpin(g *grant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.inFlight, g)
}

// endGrants frees the memory of the requests that got no whole response.
func (c *connection) endGrants() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for g := range c.inFlight {
		g.end()
	}
}

// reviewGrants ends the flow if next would refuse a request in progress, such as a download
// or a WebSocket, or would not send the headers that it was sent with.
func (c *connection) reviewGrants(next *flow.Snapshot) {
	c.mu.Lock()
	grants := maps.Clone(c.inFlight)
	c.mu.Unlock()
	for g, inProgress := range grants {
		if !inProgress {
			continue
		}
		if denial := c.revocationOf(next, g); denial != nil {
			c.Abort(denial)
			return
		}
	}
}

func (c *connection) revocationOf(next *flow.Snapshot, g *grant) *flow.Denial {
	if !c.Node.KeepOpenFlows && next.LimitsRequests(c.target) {
		if refused := judgeEntries(next, c.target, g); refused != nil {
			return &refused.Denial
		}
	}
	if g.rule.IsZero() {
		return nil
	}
	switch decision := next.Judge(c.target); {
	case !decision.Allowed && decision.Reason != flow.ReasonRerouted:
		return &flow.Denial{Destination: c.target.Destination, Decision: decision}
	case !g.rule.Equal(c.ruleFor(next, g)):
		return flow.Denied(c.target.Destination, flow.ReasonRerouted)
	}
	return nil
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
