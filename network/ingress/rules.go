package ingress

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/e2bnet/e2bnet/network"
)

var (
	errNoToken      = errors.New("the sandbox is private; send its trafficAccessToken in the header e2b-traffic-access-token")
	errNoAgentToken = fmt.Errorf("%w, or ask the platform to give the proxy the sandbox's envdAccessToken (ingress.Sandbox.AgentToken)", errNoToken)
	errWrongToken   = errors.New("the header e2b-traffic-access-token is wrong; send this sandbox's trafficAccessToken, once")
)

// CheckToken returns nil if r may reach a port of the sandbox that has these
// settings. Otherwise respond with 403; the error is safe to show to the client.
// token is the result of the function [network.TrafficToken], to which CheckToken
// applies any TokenSalt. The comparison takes constant time, and an empty token
// matches nothing.
//
// On [network.AgentPort], CheckToken always refuses the agent's control routes,
// such as /init. The path of r must be the one that the sandbox will receive, with
// or without the prefix /kruise/{id}/{port}. The SDKs send no traffic token to that
// port, so call [CheckAgentToken] instead if the agent has a token.
func CheckToken(r *http.Request, settings network.Ingress, port uint16, token network.Secret) error {
	if targetsControlRoute(r, port) {
		return errControlRoute
	}
	if !settings.Private() {
		return nil
	}
	sent := r.Header.Values(network.TrafficTokenHeader)
	switch {
	case len(sent) == 0 && port == network.AgentPort:
		return errNoAgentToken
	case len(sent) == 0 || len(sent) == 1 && sent[0] == "":
		return errNoToken
	case len(sent) > 1 || !settings.SaltToken(token).Equal(network.NewSecret(sent[0])):
		return errWrongToken
	}
	return nil
}

// Rewrite prepares a proxy's outgoing request for a port of the sandbox. It
// removes the traffic token. If there is a mask, it moves out.Host, which must
// still be the client's, to X-Forwarded-Host and puts the mask in its place. On
// [network.AgentPort] it applies no mask, and removes any Upgrade header other
// than WebSocket's.
func Rewrite(out *http.Request, settings network.Ingress, port uint16) {
	out.Header.Del(network.TrafficTokenHeader)
	if port == network.AgentPort {
		limitAgentUpgrade(out.Header)
	} else if mask := settings.MaskedHost(port); mask != "" {
		out.Header.Set("X-Forwarded-Host", out.Host)
		out.Host = mask
	}
}
