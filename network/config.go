package network

import (
	"maps"
	"slices"
)

// Config is a sandbox's whole network configuration, as its owner wrote it.
// The zero value allows all public traffic, in and out. Its JSON is a stored
// form that every later version reads, and holds secrets in plain text.
type Config struct {
	// AllowInternetAccess, when false, denies all that AllowOut does not
	// allow. True and nil change nothing.
	AllowInternetAccess *bool `json:"allowInternetAccess,omitzero"`
	// Egress is replaced as a whole by each Update.
	Egress Egress `json:"egress,omitzero"`
	// Ingress is fixed when the sandbox is created.
	Ingress Ingress `json:"ingress,omitzero"`
}

// Egress says what a sandbox may reach, and how.
type Egress struct {
	// AllowOut holds addresses, CIDR ranges, names, "*.suffix" and "*". It
	// takes precedence over DenyOut, and restricts nothing without it.
	AllowOut []string `json:"allowOut,omitzero"`
	// DenyOut holds addresses and CIDR ranges. Empty says that nothing is denied.
	// Nil says nothing, so a request must not leave it nil beside AllowOut.
	DenyOut []string `json:"denyOut,omitzero"`
	// DNSServers are IPv4 addresses whose port 53 is open while AllowOut holds a
	// name. Nil means the Profile's default, or else 8.8.8.8; empty means none.
	DNSServers []string `json:"dnsServers,omitzero"`
	// Rules change HTTPS requests. A key is a name, "*.suffix" or, with
	// FeatureRequests, a request entry. It has at most one rule, and grants no access.
	Rules map[string][]Rule `json:"rules,omitzero"`
	// Proxy, if set, is used for all allowed TCP connections. Other protocols
	// are then denied, except for DNS and what AllowOut lists.
	Proxy *Proxy `json:"egressProxy,omitzero"`
}

// AllTraffic is the list entry that covers every IPv4 and IPv6 address.
const AllTraffic = "0.0.0.0/0"

// Rule says what to do with the requests to one name.
type Rule struct {
	Transform *Transform `json:"transform,omitzero"`
	// Restricted says that a restricted key wrote the rule, so it gets only secrets
	// that are bound to hosts: see [Egress.Restricted]. No request or response has it.
	Restricted bool `json:"restricted,omitzero" request:"-"`
	// Author is the ID of the restricted key that last sent the rule. Package e2bhttp
	// hides the values from every other restricted key. No request or response has it.
	Author string `json:"author,omitzero" request:"-"`
}

// Transform changes an outgoing request.
type Transform struct {
	// Headers replace those of the same name. A value may hold placeholders:
	// see [Placeholder].
	Headers map[string]Secret `json:"headers,omitzero"`
}

// Proxy is a tenant's SOCKS5 proxy.
type Proxy struct {
	// Address is "host:port".
	Address  string `json:"address"`
	Username string `json:"username,omitzero"`
	// Password needs a Username.
	Password Secret    `json:"password,omitzero"`
	TLS      *ProxyTLS `json:"tls,omitzero"`
}

// ProxyTLS wraps the connection to a Proxy in TLS.
type ProxyTLS struct {
	// Enabled must be true for the other fields to be set.
	Enabled bool `json:"enabled"`
	// ServerName defaults to the host of the proxy's address.
	ServerName string `json:"serverName,omitzero"`
	// CACert holds PEM certificates that replace the system's roots.
	CACert string `json:"caCert,omitzero"`
}

// Ingress says who may reach a sandbox's URLs, and how requests arrive.
type Ingress struct {
	// AllowPublicTraffic, when false, requires the [TrafficToken]. Nil means true.
	AllowPublicTraffic *bool `json:"allowPublicTraffic,omitzero"`
	// MaskRequestHost replaces the Host header: "host" or "host:port", where
	// "${PORT}" stands for the target port. Empty means no mask.
	MaskRequestHost string `json:"maskRequestHost,omitzero"`
	// HTTPSPorts are the sandbox's ports that speak TLS.
	HTTPSPorts []int `json:"httpsPorts,omitzero"`
	// TokenSalt tells this sandbox's traffic token from that of an earlier sandbox
	// with the same ID. The platform sets it to a random value, and stores it. No
	// request or response has it.
	TokenSalt string `json:"tokenSalt,omitzero" request:"-"`
}

// Clone returns a copy of c that shares no memory with it.
func (c Config) Clone() Config {
	c.AllowInternetAccess = clonePointer(c.AllowInternetAccess)
	c.Egress.AllowOut = slices.Clone(c.Egress.AllowOut)
	c.Egress.DenyOut = slices.Clone(c.Egress.DenyOut)
	c.Egress.DNSServers = slices.Clone(c.Egress.DNSServers)
	c.Egress.Rules = cloneRules(c.Egress.Rules)
	c.Egress.Proxy = c.Egress.Proxy.clone()
	c.Ingress.AllowPublicTraffic = clonePointer(c.Ingress.AllowPublicTraffic)
	c.Ingress.HTTPSPorts = slices.Clone(c.Ingress.HTTPSPorts)
	return c
}

func (c Config) internetOff() bool { return c.AllowInternetAccess != nil && !*c.AllowInternetAccess }

func cloneRules(rules map[string][]Rule) map[string][]Rule {
	rules = maps.Clone(rules)
	for name, list := range rules {
		// Never nil: that would be a JSON null, which the Python SDK cannot read.
		copied := make([]Rule, len(list))
		for i, rule := range list {
			if rule.Transform = clonePointer(rule.Transform); rule.Transform != nil {
				rule.Transform.Headers = maps.Clone(rule.Transform.Headers)
			}
			copied[i] = rule
		}
		rules[name] = copied
	}
	return rules
}

func (p *Proxy) clone() *Proxy {
	if p = clonePointer(p); p != nil {
		p.TLS = clonePointer(p.TLS)
	}
	return p
}

func clonePointer[T bool | Transform | Proxy | ProxyTLS](p *T) *T {
	if p == nil {
		return nil
	}
	value := *p
	return &value
}
