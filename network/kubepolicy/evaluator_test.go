package kubepolicy_test

import (
	"bytes"
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
)

// This file reads a rendered object as a network plugin would, from the rules of
// its kind alone. It shares no code with the renderer or with package network.

// manifest has the fields of both kinds.
type manifest struct {
	APIVersion, Kind string
	Metadata         json.RawMessage
	Spec             struct {
		PodSelector, Selector struct{ MatchLabels map[string]string }
		PolicyTypes           []string
		Priority              int
		Egress                json.RawMessage
	}
}

type rule struct {
	Action string
	To     []peer
	Ports  []portRange
}

type peer struct {
	CIDR    cidr
	FQDN    string
	IPBlock struct {
		CIDR   cidr
		Except []cidr
	}
}

type port struct {
	Protocol string
	Port     uint16
}

type portRange struct {
	Protocol      string
	Port, EndPort uint16
}

// cidr is parsed by package net, as Kubernetes does.
type cidr struct {
	*net.IPNet
	text string
}

func (c *cidr) UnmarshalText(text []byte) (err error) {
	c.text = string(text)
	_, c.IPNet, err = net.ParseCIDR(c.text)
	return err
}

type packet struct {
	to netip.Addr
	port
	// name is a hostname that resolves to the address.
	name string
}

type evaluator struct {
	kind  string
	rules []rule
}

func decodeStrictly[T any](t require.TestingT, text []byte) (value T) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&value))
	return value
}

// newEvaluator also checks what an API server would.
func newEvaluator(t require.TestingT, object []byte) evaluator {
	m := decodeStrictly[manifest](t, object)
	e := evaluator{kind: m.Kind}
	if m.Kind == "NetworkPolicy" {
		require.Equal(t, []string{"Egress"}, m.Spec.PolicyTypes)
		if m.Spec.Egress != nil {
			e.rules = decodeStrictly[[]rule](t, m.Spec.Egress)
		}
	} else {
		e.rules = decodeStrictly[struct{ Rules []rule }](t, m.Spec.Egress).Rules
		require.LessOrEqual(t, len(e.rules), 50)
		for _, r := range e.rules {
			require.LessOrEqual(t, len(r.To), 20)
			require.LessOrEqual(t, len(r.Ports), 20)
			require.Contains(t, []string{"allow", "reject"}, r.Action)
		}
	}
	for _, c := range e.cidrs() {
		if p := netip.MustParsePrefix(c.text); p != p.Masked() || p.Addr().Is4In6() {
			require.Fail(t, "an ambiguous CIDR", c.text)
		}
	}
	for _, r := range e.rules {
		for _, p := range r.To {
			for _, except := range p.IPBlock.Except {
				outer, _ := p.IPBlock.CIDR.Mask.Size()
				if inner, _ := except.Mask.Size(); inner <= outer || !p.IPBlock.CIDR.Contains(except.IP) {
					require.Fail(t, "except is not strictly inside cidr", except.text)
				}
			}
		}
	}
	return e
}

func (e evaluator) cidrs() []cidr {
	var all []cidr
	for _, r := range e.rules {
		for _, p := range r.To {
			all = append(append(all, p.CIDR, p.IPBlock.CIDR), p.IPBlock.Except...)
		}
	}
	return slices.DeleteFunc(all, func(c cidr) bool { return c.IPNet == nil })
}

// verdict returns the action of the first matching rule. An empty list of peers
// or ports matches everything, and a NetworkPolicy's rules all allow.
func (e evaluator) verdict(p packet) (allowed, matched bool) {
	ip := net.IP(p.to.AsSlice())
	contains := func(c cidr) bool { return c.IPNet != nil && c.Contains(ip) }
	reaches := func(to peer) bool {
		return contains(to.CIDR) || to.FQDN != "" && strings.EqualFold(to.FQDN, strings.TrimSuffix(p.name, ".")) ||
			contains(to.IPBlock.CIDR) && !slices.ContainsFunc(to.IPBlock.Except, contains)
	}
	hasPort := func(r portRange) bool {
		return r.Protocol == p.Protocol && r.Port <= p.Port && p.Port <= max(r.Port, r.EndPort)
	}
	for _, r := range e.rules {
		if (len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, hasPort)) && (len(r.To) == 0 || slices.ContainsFunc(r.To, reaches)) {
			return e.kind == "NetworkPolicy" || r.Action == "allow", true
		}
	}
	return false, false
}

func (e evaluator) allows(p packet) bool {
	allowed, _ := e.verdict(p)
	return allowed
}

func (e evaluator) reversed() evaluator {
	e.rules = slices.Clone(e.rules)
	slices.Reverse(e.rules)
	return e
}
