package egress

import (
	"fmt"
	"maps"
	"slices"

	"github.com/e2bnet/e2bnet/network"
)

// pinPolicy returns the current policy, and records that a request uses its
// headers. Apply stores a policy before it reviews flows, and both steps here are
// under one lock, so no request escapes an update.
func (i *interception) pinPolicy() *policy {
	i.mu.Lock()
	defer i.mu.Unlock()
	p := i.policy()
	i.inFlight[p]++
	return p
}

func (i *interception) unpinPolicy(p *policy) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.inFlight[p]--; i.inFlight[p] == 0 {
		delete(i.inFlight, p)
	}
}

// reviewCredentials ends the flow if a request in progress, such as a WebSocket,
// was sent with headers that next would not send.
func (f *flow) reviewCredentials(next *policy) {
	i := f.interception.Load()
	if i == nil || !i.takesRules() {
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
		if decision := next.judge(i.target); !decision.Allowed && decision.Reason != ReasonRerouted {
			f.abort(&denial{i.target.Destination, decision})
		} else if !maps.EqualFunc(sent, ruleText(next, i.target.Host), sameText) {
			f.abort(denied(i.target.Destination, ReasonRerouted))
		}
	}
}

// ruleText returns the headers for host with their placeholders unresolved.
func ruleText(p *policy, host string) map[string]network.Secret {
	headers, _ := p.Headers(host, func(placeholder network.Placeholder) (network.Secret, error) {
		// Hexadecimal, so that the value is valid in a header and Headers cannot fail.
		return network.NewSecret(fmt.Sprintf("${e2b.%s.%x}", placeholder.Kind, placeholder.Name)), nil
	})
	return headers
}

func sameText(a, b network.Secret) bool { return a.Reveal() == b.Reveal() }
