// Package ingress is the gate in front of sandbox URLs. Its handler finds the
// sandbox and port that a request names, enforces the sandbox's
// [network.Ingress], and passes the request on, WebSockets and streams included.
//
// A request names its target in one of three ways:
//
//   - the host {port}-{id}.{domain};
//   - the headers E2b-Sandbox-Id and E2b-Sandbox-Port, if the host is an IP
//     address, localhost or sandbox.{domain};
//   - OpenKruise's path /kruise/{id}/{port}/rest, passed on as /rest.
//
// A host with a proxy of its own needs only [CheckToken] and [Rewrite].
package ingress

import "github.com/e2bnet/e2bnet/network"

// Features are those that the handler enforces. Add them to the platform's
// [network.Profile]. The set is fixed: a later feature will not turn itself on.
const Features = network.FeaturePrivateIngress | network.FeatureMaskHost | network.FeatureHTTPSPorts
