// Package ingress is the reverse proxy in front of sandbox URLs. Its handler
// finds the sandbox and port that a request names, enforces the sandbox's
// [network.Ingress], and forwards the request. WebSockets, streams and gRPC work.
//
// A request names its target in one of three ways:
//
//   - the host {port}-{id}.{domain};
//   - the headers E2b-Sandbox-Id and E2b-Sandbox-Port, if the host is an IP
//     address, localhost or sandbox.{domain};
//   - OpenKruise's path /kruise/{id}/{port}/rest, forwarded as /rest.
//
// A platform that has its own proxy needs only [CheckToken], [CheckAgentToken] and
// [Rewrite].
package ingress

import "github.com/e2bnet/e2bnet/network"

// Features are the features that the handler enforces. Add them to the platform's
// [network.Profile].
const Features = network.FeaturePrivateIngress | network.FeatureMaskHost | network.FeatureHTTPSPorts
