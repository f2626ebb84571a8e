package egress

import (
	"context"
	"errors"
	"net/http"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

// takesRules reports whether header rules apply. They do only on port 443, since
// another port of the same name may be another party's service.
func (i *interception) takesRules() bool { return i.target.Addr.Port() == httpsPort }

// unresolved is a placeholder that has no value to send. It leaves out the
// resolver's error, which may quote a secret.
type unresolved struct {
	name   string
	reason network.Reason
}

// ruleHeaders returns the headers that p adds to one request.
func (i *interception) ruleHeaders(ctx context.Context, p *policy) (map[string]network.Secret, *unresolved) {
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
	resolve := i.gateway.options.ResolvePlaceholder
	if resolve == nil {
		return network.Secret{}, network.ErrSecretMissing
	}
	err = errPanicked
	defer i.gateway.survivePanic()
	value, err = resolve(network.WithRequestHost(ctx, i.target.Host), i.sandbox.id, p)
	if err == nil && !httpguts.ValidHeaderFieldValue(value.Reveal()) {
		return network.Secret{}, network.ErrSecretRefused
	}
	return value, err
}

// writeUnresolved does not tell the guest which placeholder failed, or why. The log
// tells the sandbox's owner.
func (i *interception) writeUnresolved(ctx context.Context, w http.ResponseWriter, u *unresolved) {
	defer i.gateway.survivePanic()
	i.gateway.options.Logger.Debug("egress: a placeholder was not resolved", "sandbox", i.sandbox.id, "name", i.target.Host, "reason", u.reason)
	http.Error(w, "the gateway could not resolve a placeholder in the rule for "+i.target.Host, http.StatusBadGateway)
	if ctx.Err() == nil { // otherwise the guest left while the resolver ran
		i.reportFailure(i.target.Destination, i.decision, u.reason, u.name)
	}
}
