package inspect

import (
	"fmt"
	"maps"
	"slices"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// pinPolicy returns the current policy, and records that a request uses its
// headers. Apply stores a policy before it reviews flows, and both steps here are
// under one lock, so no request escapes an update.
func (i *interception) pinPolicy() *flow.Snapshot {
	i.mu.Lock()
	defer i.mu.Unlock()
	p := i.Policy()
	i.inFlight[p]++
	return p
}

func (i *interception) unpinPolicy(p *flow.Snapshot) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.inFlight[p]--; i.inFlight[p] == 0 {
		delete(i.inFlight, p)
	}
}

// reviewCredentials ends the flow if a request in progress, such as a WebSocket,
// was sent with headers that next would not send.
func (i *interception) reviewCredentials(next *flow.Snapshot) {
	if !i.takesRules() {
		return
	}
	i.mu.Lock()
	pinned := slices.Collect(maps.Keys(i.inFlight))
	i.mu.Unlock()
	for _, p := range pinned {
		sent := ruleText(p, i.target.Host)
		if p == next || len(sent) == 0 {
			continue
		}
		if decision := next.Judge(i.target); !decision.Allowed && decision.Reason != flow.ReasonRerouted {
			i.Abort(&flow.Denial{Destination: i.target.Destination, Decision: decision})
		} else if !maps.EqualFunc(sent, ruleText(next, i.target.Host), sameText) {
			i.Abort(flow.Denied(i.target.Destination, flow.ReasonRerouted))
		}
	}
}

// ruleText returns the headers for host with their placeholders unresolved.
func ruleText(p *flow.Snapshot, host string) map[string]network.Secret {
	headers, _ := p.Headers(host, func(placeholder network.Placeholder) (network.Secret, error) {
		// Hexadecimal, so that the value is valid in a header and Headers cannot fail.
		return network.NewSecret(fmt.Sprintf("${e2b.%s.%x}", placeholder.Kind, placeholder.Name)), nil
	})
	return headers
}

func sameText(a, b network.Secret) bool { return a.Reveal() == b.Reveal() }
