package main

import (
	"cmp"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"github.com/e2bnet/e2bnet/e2bhttp"
	"github.com/e2bnet/e2bnet/examples/internal/serve"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/connlog"
	"github.com/e2bnet/e2bnet/sandbox"
	"github.com/e2bnet/e2bnet/sandbox/sandboxtest"
)

// traffic lets a simulated guest try a TCP connection. It decides and logs as an
// enforcer does, and sends nothing.
type traffic struct {
	runtime *sandboxtest.Runtime
	profile network.Profile
	logs    *connlog.Recorder
}

func (t traffic) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	decision, err := t.connect(r.PathValue("id"), r.PathValue("destination"))
	if err != nil {
		e2bhttp.WriteError(w, err)
		return
	}
	serve.WriteJSON(w, decision)
}

func (t traffic) connect(id, destination string) (network.Decision, error) {
	d, ok := parseDestination(destination)
	if !ok {
		return network.Decision{}, &e2bhttp.Error{
			Status: http.StatusBadRequest, Message: `the destination is not HOST or HOST:PORT; write one such as "pypi.org" or "203.0.113.7:22"`,
		}
	}
	guests := t.runtime.Guests()
	i := slices.IndexFunc(guests, func(g sandboxtest.Guest) bool { return g.ID == id })
	if i < 0 {
		return network.Decision{}, sandbox.ErrNotFound
	} else if guests[i].Paused {
		return network.Decision{}, sandbox.ErrNotRunning
	}
	policy, err := t.profile.Compile(guests[i].Network)
	if err != nil {
		return network.Decision{}, err
	}
	decision := policy.Route(d).Decision
	t.logs.Open(id).Record(d, decision)
	return decision, nil
}

func parseDestination(text string) (network.Destination, bool) {
	target := url.URL{Host: text}
	port, err := strconv.ParseUint(cmp.Or(target.Port(), "443"), 10, 16)
	addr, _ := netip.ParseAddr(target.Hostname())
	d := network.Destination{Addr: netip.AddrPortFrom(addr, uint16(port))}
	if !addr.IsValid() {
		d.Host = network.NormalizeHost(target.Hostname())
	}
	return d, err == nil && port != 0 && (addr.IsValid() || d.Host != "")
}
