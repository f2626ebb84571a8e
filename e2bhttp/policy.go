package e2bhttp

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/internal/wire"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

func (h *Handler) updateNetwork(x *exchange) error {
	u, err := h.sandboxes.Profile().ParseUpdate(x.body)
	if err != nil {
		return err
	}
	_, err = h.sandboxes.UpdateNetwork(x.r.Context(), x.ref(), u, sandbox.UpdateOptions{
		Precondition: func(sb sandbox.Sandbox) error { return CheckIfMatch(x.r, sb.Generation) },
	})
	return x.done(err)
}

func (h *Handler) explain(x *exchange) error {
	request, err := decode[wire.ExplainRequest](h, x.body, rejectUnknown("host, ip, port"))
	if err != nil {
		return err
	}
	addr, err := netip.ParseAddr(strings.TrimSpace(request.IP))
	if err != nil {
		return invalidf("ip", network.CodeInvalid,
			`%s is not an address, and nothing is resolved here; write one such as "203.0.113.7", and any name in host`, quote.Short(request.IP))
	}
	if strings.Contains(request.Host, "://") {
		return invalidf("host", network.CodeInvalid, `is a URL; write only its name, such as "api.example.com"`)
	}
	sb, err := h.sandboxes.Get(x.r.Context(), x.ref())
	if err != nil {
		return err
	}
	policy, err := h.sandboxes.Profile().Compile(sb.Network)
	if err != nil { // not wrapped: the request is not at fault
		return fmt.Errorf("the stored network of %s does not fit the profile: %s", sb.ID, err.Error())
	}
	destination := network.Destination{Addr: netip.AddrPortFrom(addr, uint16(*request.Port)), Host: strings.TrimSpace(request.Host)}
	return reply(x, http.StatusOK, policy.Route(destination).Decision)
}
