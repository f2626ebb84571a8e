package inspect

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/network/egress/internal/flow"
)

// takesRules reports whether header rules apply. They do only on port 443, since
// another port of the same name may be another party's service.
func (i *interception) takesRules() bool { return i.target.Addr.Port() == flow.HTTPSPort }

// unresolved is a placeholder that has no value to send. It leaves out the
// resolver's error, which may quote a secret.
type unresolved struct {
	name   string
	reason network.Reason
}

// ruleHeaders returns the headers that p adds to one request.
func (i *interception) ruleHeaders(ctx context.Context, p *flow.Snapshot) (map[string]network.Secret, *unresolved) {
	if !i.takesRules() {
		return nil, nil
	}
	var last string
	headers, err := p.Headers(i.target.Host, func(placeholder network.Placeholder) (network.Secret, error) {
		last = placeholder.Name
		return i.resolvePlaceholder(ctx, placeholder)
	})
	switch {
	case err == nil:
		return headers, nil
	case errors.Is(err, network.ErrSecretMissing):
		return nil, &unresolved{last, connlog.ReasonSecretMissing}
	case errors.Is(err, network.ErrSecretRefused):
		return nil, &unresolved{last, connlog.ReasonSecretRefused}
	}
	return nil, &unresolved{last, connlog.ReasonSecretUnavailable}
}

func (i *interception) resolvePlaceholder(ctx context.Context, p network.Placeholder) (value network.Secret, err error) {
	resolve := i.inspector.ResolvePlaceholder
	if resolve == nil {
		return network.Secret{}, network.ErrSecretMissing
	}
	err = flow.ErrPanicked
	defer i.Node.SurvivePanic()
	value, err = resolve(network.WithRequestHost(ctx, i.target.Host), i.Sandbox.ID, p)
	if err == nil && !httpguts.ValidHeaderFieldValue(value.Reveal()) {
		return network.Secret{}, network.ErrSecretRefused
	}
	return value, err
}

// writeUnresolved does not tell the guest which placeholder failed, or why. The log
// tells the sandbox's owner.
func (i *interception) writeUnresolved(ctx context.Context, w http.ResponseWriter, u *unresolved) {
	defer i.Node.SurvivePanic()
	http.Error(w, "the gateway could not resolve a placeholder in the rule for "+i.target.Host, http.StatusBadGateway)
	if ctx.Err() == nil { // otherwise the guest left while the resolver ran
		i.Report(flow.Outcome{Route: i.target, Err: flow.Failure{Reason: u.reason, Entry: u.name, Err: fmt.Errorf("a placeholder was not resolved: %s", u.reason)}})
	}
}
