package main

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/examples/internal/policyfile"
	"github.com/e2bnet/e2bnet/examples/netcheck/internal/enforce"
	"github.com/e2bnet/e2bnet/network"
)

const httpPort, httpsPort = 80, 443

// runPolicy returns the policy that the flags of run describe.
func (c *console) runPolicy(o runOptions, profile network.Profile) (network.Config, *network.Policy, error) {
	config, err := c.basePolicy(o, profile)
	if err != nil {
		return config, nil, err
	}
	egress := &config.Egress
	for _, entry := range o.allow {
		if err := firstProblem(profile.Validate(allowing(entry))); err != nil {
			return config, nil, fmt.Errorf("-allow: %w", err)
		}
	}
	egress.AllowOut = slices.Concat(egress.AllowOut, o.allow)
	if len(o.allow) > 0 && !slices.Contains(egress.DenyOut, network.AllTraffic) {
		egress.DenyOut = append(egress.DenyOut, network.AllTraffic)
	}
	for _, warning := range profile.Warnings(config) {
		if warning.Code == network.CodeLocalName && !strings.Contains(warning.Message, "localhost") {
			continue // the machine may know the name, and a denial gives the flag that reaches it
		}
		if strings.HasPrefix(warning.Field, "allowOut") && (warning.Code == network.CodeBlocked || warning.Code == network.CodeLocalName) {
			warning.Message += ". To reach this machine or a private address, use -host-port or -service"
		}
		fmt.Fprintln(c.errOut, "netcheck: warning:", warning)
	}
	if (len(o.services) > 0 || o.proxy.URL.Reveal() != "") && !config.Restricts() {
		config = openByName(config)
	}
	for _, service := range o.services {
		if routeTo(config, profile, service.Name, service.Port).ByName {
			continue // another entry would undo a limit on requests
		}
		if err := addEntry(&config, profile, fmt.Sprint(service.Name, ":", service.Port)); err != nil {
			return config, nil, fmt.Errorf("-service: %w", err)
		}
	}
	for _, secret := range o.secrets.list {
		if err := prepareForSecret(&config, profile, secret.Host); err != nil {
			return config, nil, fmt.Errorf("-secret: %w", err)
		}
	}
	policy, err := profile.Compile(config)
	return config, policy, err
}

// basePolicy returns what -policy and -learn say, before the flags that add to it.
func (c *console) basePolicy(o runOptions, profile network.Profile) (config network.Config, err error) {
	read := policyfile.ReadClosed
	if o.learn != "" {
		read = policyfile.Read
	} else {
		config = allowing()
	}
	if o.policy != "" {
		_, file, err := c.compile(read, o.policy, withIngress(profile))
		if errors.Is(err, errNo) {
			err = exitStatus(2) // 1 could be the command's status
		}
		if err != nil {
			return config, err
		}
		config = network.Config{AllowInternetAccess: file.Config.AllowInternetAccess, Egress: file.Config.Egress}
	}
	if o.learn != "" && (len(o.allow)+len(config.Egress.DenyOut) > 0 || config.AllowInternetAccess != nil && !*config.AllowInternetAccess) {
		return config, errors.New("-learn allows every public destination, so it cannot be used with -allow, or with a -policy that denies something; remove one of them")
	}
	return config, nil
}

// openByName rewrites a config that allows everything so that the gateway goes by names. A
// service needs that, and so does plain HTTP through a proxy, which refuses a tunnel to port 80.
func openByName(config network.Config) network.Config {
	config.Egress.AllowOut, config.Egress.DenyOut = []string{network.AllTraffic, "*"}, []string{network.AllTraffic}
	return config
}

// routeTo returns the verdict on a name, or on any one name under a wildcard.
func routeTo(config network.Config, profile network.Profile, pattern string, port uint16) network.Route {
	policy, _ := profile.Compile(config) // runPolicy reports the error in the end
	return policy.Route(network.Destination{Host: strings.Replace(pattern, "*", "any", 1), Addr: netip.AddrPortFrom(netip.Addr{}, port)})
}

func addEntry(config *network.Config, profile network.Profile, entry string) error {
	config.Egress.AllowOut = append(config.Egress.AllowOut, entry)
	return firstProblem(profile.Validate(*config))
}

// prepareForSecret allows a name, and has the gateway terminate its TLS. It keeps the
// entries and the rule that do so already.
func prepareForSecret(config *network.Config, profile network.Profile, pattern string) error {
	if !routeTo(*config, profile, pattern, httpsPort).Allowed && !limitsRequests(*config, profile, pattern, httpsPort) {
		entry := pattern
		if limitsRequests(*config, profile, pattern, httpPort) {
			entry = fmt.Sprint(pattern, ":", httpsPort)
		}
		if err := addEntry(config, profile, entry); err != nil {
			return err
		}
	}
	if routeTo(*config, profile, pattern, httpsPort).TLS {
		return nil
	}
	if config.Egress.Rules == nil {
		config.Egress.Rules = map[string][]network.Rule{}
	}
	marker := map[string]network.Secret{enforce.MarkerHeader: network.NewSecret("1")}
	config.Egress.Rules[pattern] = []network.Rule{{Transform: &network.Transform{Headers: marker}}}
	_, err := profile.AdmitCreate(*config, network.Config{}, time.Now())
	return firstProblem(err)
}

// limitsRequests reports whether a name, or one under a wildcard, has request entries for a
// port. An entry for the pattern would undo them.
func limitsRequests(config network.Config, profile network.Profile, pattern string, port uint16) bool {
	isLimited := func(name string) bool { return strings.Contains(routeTo(config, profile, name, port).Entry, "://") }
	suffix, isWildcard := strings.CutPrefix(pattern, "*")
	policy, _ := profile.Compile(config) // runPolicy reports the error in the end
	return isLimited(pattern) || isWildcard && slices.ContainsFunc(policy.AllNames(), func(name string) bool {
		return strings.HasSuffix(name, suffix) && isLimited(name)
	})
}

// firstProblem leaves out the field, which a flag does not have.
func firstProblem(err error) error {
	var invalid *network.ValidationError
	if errors.As(err, &invalid) {
		return errors.New(invalid.Problems[0].Message)
	}
	return err
}

// withIngress accepts a create's settings for inbound traffic, which do not matter to a command.
func withIngress(profile network.Profile) network.Profile {
	profile.Features |= network.FeaturePrivateIngress | network.FeatureMaskHost | network.FeatureHTTPSPorts
	return profile
}

func allowing(entries ...string) network.Config {
	return network.Config{Egress: network.Egress{AllowOut: entries, DenyOut: []string{network.AllTraffic}}}
}
