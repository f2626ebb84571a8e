package ingress

import (
	"errors"
	"net/http"

	"github.com/e2bnet/e2bnet/network"
)

var (
	errNoToken    = errors.New("the sandbox is private; send its trafficAccessToken in the header e2b-traffic-access-token")
	errWrongToken = errors.New("the header e2b-traffic-access-token is wrong; send this sandbox's trafficAccessToken, once")
)

// CheckToken returns nil if r may reach a port of the sandbox that has these
// settings and this token: see [network.TrafficToken]. Otherwise answer 403; the
// error is fit to show the client. The comparison takes constant time, and an
// empty token matches nothing.
func CheckToken(r *http.Request, settings network.Ingress, port uint16, token network.Secret) error {
	if !settings.Private() || port == network.AgentPort {
		return nil
	}
	sent := r.Header.Values(network.TrafficTokenHeader)
	switch {
	case len(sent) == 0 || len(sent) == 1 && sent[0] == "":
		return errNoToken
	case len(sent) > 1 || !token.Equal(network.NewSecret(sent[0])):
		return errWrongToken
	}
	return nil
}

// Rewrite prepares a proxy's outgoing request for a port of the sandbox. It
// removes the traffic token. If there is a mask, it moves out.Host, which must
// still be the client's, to X-Forwarded-Host and puts the mask in its place.
func Rewrite(out *http.Request, settings network.Ingress, port uint16) {
	out.Header.Del(network.TrafficTokenHeader)
	if mask := settings.MaskedHost(port); mask != "" && port != network.AgentPort {
		out.Header.Set("X-Forwarded-Host", out.Host)
		out.Host = mask
	}
}
