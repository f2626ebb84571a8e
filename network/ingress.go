package network

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"
)

// AgentPort is the port of E2B's agent inside a sandbox. The agent checks a
// token of its own, so no Ingress setting applies to it.
const AgentPort = 49983

// TrafficTokenHeader carries the [TrafficToken] in requests to a private sandbox.
const TrafficTokenHeader = "E2b-Traffic-Access-Token"

const (
	maxHTTPSPorts = 128
	portVariable  = "${PORT}"
)

// Private reports whether requests must carry the sandbox's [TrafficToken].
func (i Ingress) Private() bool { return i.AllowPublicTraffic != nil && !*i.AllowPublicTraffic }

// MaskedHost returns the Host header for a request to a port of the sandbox,
// or "" if there is no mask.
func (i Ingress) MaskedHost(port uint16) string {
	return strings.ReplaceAll(i.MaskRequestHost, portVariable, strconv.Itoa(int(port)))
}

// TrafficToken returns the token that opens a private sandbox's URLs. It is an
// HMAC of the ID, so it is never stored, and every process with the same key
// agrees on it. The key should hold at least 32 random bytes. An empty key
// gives an empty token, which must match nothing. If an ID can be used twice,
// use [Ingress.TrafficToken].
func TrafficToken(key Secret, sandboxID string) Secret {
	if key.IsZero() {
		return Secret{}
	}
	mac := hmac.New(sha256.New, []byte(key.Reveal()))
	mac.Write([]byte("e2bnet traffic token\x00" + sandboxID))
	return NewSecret(hex.EncodeToString(mac.Sum(nil)))
}

// TrafficToken returns the token of the sandbox that has these settings. A public one
// has none. With no TokenSalt, it is the result of the function [TrafficToken].
func (i Ingress) TrafficToken(key Secret, sandboxID string) Secret {
	if !i.Private() {
		return Secret{}
	}
	return i.SaltToken(TrafficToken(key, sandboxID))
}

// SaltToken turns a result of the function [TrafficToken] into the token of the
// sandbox that has these settings. It serves a proxy that does not have the key.
func (i Ingress) SaltToken(token Secret) Secret {
	if i.TokenSalt == "" {
		return token
	}
	return TrafficToken(token, i.TokenSalt)
}

func (in *parser) checkIngress(i Ingress) {
	if i.Private() {
		in.supports(FeaturePrivateIngress, "allowPublicTraffic")
	}
	// What fits the longest port fits every port.
	if i.MaskRequestHost != "" && in.supports(FeatureMaskHost, "maskRequestHost") && !isHostHeader(i.MaskedHost(math.MaxUint16)) {
		in.addf("maskRequestHost", CodeInvalid,
			`%s is not a host; write "host" or "host:port" in ASCII letters, digits, '-' and '.', such as "localhost:${PORT}"`,
			shown(i.MaskRequestHost))
	}
	const field = "httpsPorts"
	if len(i.HTTPSPorts) == 0 || !in.supports(FeatureHTTPSPorts, field) || !in.within(field, len(i.HTTPSPorts), maxHTTPSPorts, "ports") {
		return
	}
	for n, port := range i.HTTPSPorts {
		switch {
		case port < 1 || port > math.MaxUint16:
			in.addf(indexed(field, n), CodeInvalid, "%d is not a port; write a number from 1 to 65535", port)
		case port == AgentPort:
			in.addf(indexed(field, n), CodeInvalid, "%d is the port of the sandbox's agent; serve on another", port)
		case slices.Contains(i.HTTPSPorts[:n], port):
			in.addf(indexed(field, n), CodeDuplicate, "%d is given twice; keep one", port)
		}
	}
}

func isHostHeader(text string) bool {
	host, port, hasPort := strings.Cut(text, ":")
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-."
	return host != "" && len(host) <= maxNameBytes && strings.Trim(host, allowed) == "" && (!hasPort || parsePort(port) != 0)
}
