package egress

import (
	"errors"
	"fmt"

	"github.com/e2bnet/e2bnet/network"
)

// extensions are the features that Options.Extensions can turn on.
const extensions = network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets

// checkExtensions refuses a feature that the other options cannot enforce.
func (o Options) checkExtensions() error {
	has := func(feature network.Features) bool { return o.Extensions&feature != 0 }
	switch {
	case has(^extensions):
		return fmt.Errorf("egress: Options.Extensions has %v; give only FeaturePorts, FeatureNamePorts, FeatureRequests and FeaturePresets", o.Extensions&^extensions)
	case has(network.FeatureNamePorts) && !has(network.FeaturePorts):
		return errors.New("egress: Options.Extensions has FeatureNamePorts without FeaturePorts; add FeaturePorts")
	case has(network.FeatureNamePorts) && o.UnfilteredDNS && !o.ProxyOnly:
		return errors.New("egress: Options.Extensions has FeatureNamePorts, and those names come from the DNS filter; remove Options.UnfilteredDNS")
	case has(network.FeatureRequests) && o.CA == nil:
		return errors.New("egress: Options.Extensions has FeatureRequests, and the gateway cannot read HTTPS requests without a CA; set Options.CA")
	}
	return nil
}
