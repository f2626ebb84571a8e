package network

import (
	"fmt"
	"math/bits"
	"strings"
)

// Features is a set of things that a platform can enforce, beyond lists of
// IPv4 addresses and allow_internet_access. Combine them with |.
type Features uint32

// The features of E2B's network model, and then those that go beyond it. Under a sandbox.Service,
// any Runtime can have FeatureExpiry: add it to the Profile that the Runtime compiles with.
const (
	FeatureIPv6           Features = 1 << iota // IPv6 entries in the lists
	FeatureNames                               // names in allowOut
	FeatureWildcards                           // "*.suffix" and "*", in allowOut and as keys of rules
	FeatureDNSServers                          // dnsServers
	FeatureRules                               // rules
	FeaturePlaceholders                        // placeholders in the header values of rules
	FeatureProxy                               // egressProxy
	FeaturePrivateIngress                      // allowPublicTraffic: false
	FeatureMaskHost                            // maskRequestHost
	FeatureHTTPSPorts                          // httpsPorts

	FeatureDNSFilter // DNS servers answer only for allowed names
	FeaturePorts     // ports in allowOut, such as "203.0.113.7:22" or "example.com:443"
	FeatureNamePorts // with FeaturePorts: names on ports other than 80 and 443
	FeatureRequests  // requests in allowOut, such as "GET https://example.com/*"
	FeaturePresets   // presets in allowOut, such as "@pypi"
	FeatureExpiry    // entries of allowOut that expire, such as "pypi.org for 5m"
)

// featureNames are in the order of the bits.
var featureNames = []string{
	"IPv6", "names", "wildcards", "DNS servers", "header rules", "placeholders", "an upstream proxy",
	"private ingress", "host masks", "HTTPS ports", "the DNS filter",
	"ports", "names on other ports", "request entries", "presets", "expiry",
}

// String lists the features in words, such as "names, header rules".
func (f Features) String() string {
	var names []string
	for ; f != 0; f &= f - 1 {
		if bit := bits.TrailingZeros32(uint32(f)); bit < len(featureNames) {
			names = append(names, featureNames[bit])
		} else {
			names = append(names, fmt.Sprint("feature ", bit))
		}
	}
	return strings.Join(names, ", ")
}
