package e2bhttp

import (
	"cmp"
	"net/http"
	"net/netip"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
)

func (h *Handler) explain(x *exchange) error {
	request, err := decode[wire.ExplainRequest](x.body, rejectUnknown("host, ip, port, protocol, method, path"))
	if err != nil {
		return err
	}
	destination, err := parseDestination(request)
	if err != nil {
		return err
	}
	v, err := h.view(x)
	if err != nil {
		return err
	}
	decide, err := v.decider()
	if err != nil {
		return err
	}
	return reply(x, http.StatusOK, wire.Explanation{Decision: decide(destination), NetworkStatus: networkStatus(&v.Sandbox)})
}

func parseDestination(request wire.ExplainRequest) (network.Destination, error) {
	d := network.Destination{Host: strings.TrimSpace(request.Host)}
	addr, err := parseAddress(strings.TrimSpace(request.IP), d.Host)
	if err != nil {
		return d, err
	}
	if err := parseTraffic(&d, request); err != nil {
		return d, err
	}
	const dnsPort, httpsPort = 53, 443
	var port uint16
	switch {
	case request.Port != nil:
		port = uint16(*request.Port)
	case d.Protocol == network.ProtocolICMP:
	case d.Protocol == network.ProtocolDNS:
		port = dnsPort
	case d.Protocol == network.ProtocolTCP && !addr.IsValid() && !strings.Contains(d.Host, ":"):
		port = httpsPort
	default:
		return d, invalidf("port", network.CodeRequired, "is missing; write a number from 1 to 65535")
	}
	d.Addr = netip.AddrPortFrom(addr, port)
	return d, nil
}

// parseAddress returns the zero Addr for a name alone.
func parseAddress(ip, host string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(cmp.Or(ip, strings.Trim(host, "[]")))
	switch {
	case ip != "" && err != nil:
		return addr, invalidf("ip", network.CodeInvalid,
			`%s is not an address, and nothing is resolved here; write one such as "203.0.113.7", and any name in host`, quote.Short(ip))
	case strings.Contains(host, "://"):
		return addr, invalidf("host", network.CodeInvalid, `is a URL; write only its name, such as "api.example.com"`)
	case ip == "" && host == "":
		return addr, invalidf("ip", network.CodeRequired, `is missing; write an address such as "203.0.113.7", or a name in host`)
	case err != nil && network.NormalizeHost(host) == "":
		return addr, invalidf("host", network.CodeInvalid, `is not a name; write one such as "api.example.com", or an address in ip`)
	}
	return addr, nil
}

// parseTraffic sets the protocol, method and path. It accepts those of any log row.
func parseTraffic(d *network.Destination, request wire.ExplainRequest) error {
	method, path := strings.ToUpper(strings.TrimSpace(request.Method)), strings.TrimSpace(request.Path)
	isRequest := method != "" || path != ""
	switch d.Protocol = network.Protocol(strings.ToLower(strings.TrimSpace(request.Protocol))); d.Protocol {
	case "", network.ProtocolTCP:
		d.Protocol = network.ProtocolTCP
	case connlog.ProtocolHTTP:
		d.Protocol, isRequest = network.ProtocolTCP, true
	case network.ProtocolUDP, network.ProtocolICMP, network.ProtocolDNS:
		if isRequest {
			return invalidf("protocol", network.CodeInvalid, `is %q, which has no method or path; remove them, or write "tcp"`, d.Protocol)
		}
		if d.Protocol == network.ProtocolDNS && d.Host == "" {
			return invalidf("host", network.CodeRequired, "is missing; write the name that the query asks for")
		}
	default:
		return invalidf("protocol", network.CodeInvalid, `is %s; write "tcp", "udp", "icmp", "dns" or "http"`, quote.Short(request.Protocol))
	}
	if !isRequest {
		return nil
	}
	path, _, _ = strings.Cut(path, "?") // no entry matches a query
	switch d.Method, d.Path = cmp.Or(method, http.MethodGet), cmp.Or(path, "/"); {
	case !httpguts.ValidHeaderFieldName(d.Method): // both are HTTP tokens
		return invalidf("method", network.CodeInvalid, `is %s; write one method, such as "GET"`, quote.Short(request.Method))
	case d.Path[0] != '/':
		return invalidf("path", network.CodeInvalid, `does not start with "/"; write a path such as "/v1/items", and the name in host`)
	}
	return nil
}
