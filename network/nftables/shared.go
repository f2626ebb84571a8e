package nftables

import (
	"net/netip"
	"slices"
)

// The maps that lead from an interface to its sandbox's own chains. A packet
// costs the same however many sandboxes there are.
const (
	redirectMap = "redirects"
	hostMap     = "host"
	outMap      = "outbound"
	inMap       = "inbound"
	logMap      = "logs"
)

// The sets of interfaces.
const (
	attachedSet = "attached"
	confinedSet = "confined" // with AttachedOnly, the interfaces that the rules apply to

	allowedCounts = "allowed"
	deniedCounts  = "denied"
	limitedCounts = "limited"

	trackedFlows = "flows"
	flowRate     = "flow_rate"
	queryRate    = "query_rate"
	sendRate     = "send_rate"
	receiveRate  = "receive_rate"

	eventCounts  = "events"
	loggedCounts = "logged" // how many of them the log had at Close
	// Two rates, so that a scan does not hide what the same sandbox reached.
	allowedEventRate = "allowed_event_rate"
	deniedEventRate  = "denied_event_rate"
)

// forwardChain has rules in every table that enforces anything, earlier versions' too.
const forwardChain = "forward"

// byteBurst lets the largest packets through, however low the limit on bandwidth is.
const byteBurst = 256 << 10

var (
	byInterface = []field{inInterface}
	counterSets = []string{allowedCounts, deniedCounts, limitedCounts}
)

// A slot is where a sandbox is attached.
type slot struct {
	iface string
	addrs []netip.Addr
}

// interfaceSets returns the sets that have an element for every attached interface.
func (o Options) interfaceSets() []set {
	sets := []set{{name: attachedSet, key: byInterface}}
	for _, name := range counterSets {
		sets = append(sets, set{name: name, key: byInterface, kind: counterSet})
	}
	limit := func(r rate, names ...string) {
		for _, name := range names {
			if r.perSecond > 0 {
				sets = append(sets, set{name: name, key: byInterface, kind: rateSet, rate: r})
			}
		}
	}
	packets := func(perSecond int) rate { return rate{perSecond: int64(perSecond), burst: uint32(perSecond)} }
	limit(packets(o.MaxFlowsPerSecond), flowRate)
	limit(packets(o.MaxDNSQueriesPerSecond), queryRate)
	limit(rate{perSecond: o.MaxBytesPerSecond, burst: byteBurst, ofBytes: true}, sendRate, receiveRate)
	if o.ConnectionLog != nil {
		sets = append(sets, set{name: eventCounts, key: byInterface, kind: counterSet})
		limit(packets(o.MaxLogEventsPerSecond), allowedEventRate, deniedEventRate)
	}
	return sets
}

// sharedSets returns the sets that the shared chains use, with no elements.
func (o Options) sharedSets() []set {
	sets := o.interfaceSets()
	for _, f := range families {
		sets = append(sets, set{name: f.sourceSet, key: []field{inInterface, f.source}})
	}
	for _, name := range []string{redirectMap, hostMap, outMap, inMap} {
		sets = append(sets, set{name: name, key: byInterface, kind: verdictMap})
	}
	if o.ConnectionLog != nil {
		sets = append(sets, set{name: logMap, key: byInterface, kind: verdictMap}, set{name: loggedCounts, key: byInterface, kind: counterSet})
	}
	if o.MaxFlows > 0 {
		sets = append(sets, set{name: trackedFlows, key: []field{inInterface, flowBucket}, kind: flowSet})
	}
	if o.AttachedOnly {
		sets = append(sets, set{name: confinedSet, key: byInterface})
	}
	return sets
}

// slotEntries returns what a sandbox adds to the shared sets, whatever its policy is.
func (o Options) slotEntries(s slot) []set {
	entries := o.interfaceSets()
	for i := range entries {
		entries[i].elements = []element{{key: interfaceKey(s.iface)}}
	}
	for _, addr := range s.addrs {
		key := concat(interfaceKey(s.iface), addr.AsSlice())
		entries = append(entries, set{name: familyOf(addr).sourceSet, elements: []element{{key: key}}})
	}
	return entries
}

// sharedChains returns the rules that hold for every sandbox. A refusal follows
// each lookup of a sandbox's chain, so an interface with no chain is closed.
func (o Options) sharedChains() []chain {
	const raw, filter, beforeDNAT, beforeSNAT = -300, 0, -110, 90
	from, notFrom := o.isSandbox(inInterface)
	to, notTo := o.isSandbox(outInterface)
	denied, limited := in(deniedCounts, inInterface), in(limitedCounts, inInterface)
	receiveLimit := ruleIf(o.MaxBytesPerSecond > 0, to, in(receiveRate, outInterface), in(limitedCounts, outInterface), drop)
	logs := o.ConnectionLog != nil
	inboundReply := inRanges(o.InboundSources, func(f family) field { return f.destination }).when(isReply)

	return append([]chain{
		// Before connection tracking, which a forged packet could mislead.
		{"arrival", &hook{"filter", "prerouting", raw}, rules(
			rule{notFrom, accept},
			ruleIf(o.MaxDNSQueriesPerSecond > 0, portIs(destinationPort, dnsPort), in(queryRate, inInterface), limited, drop),
			ruleIf(o.MaxBytesPerSecond > 0, in(sendRate, inInterface), limited, drop),
			rule{in(ipv4.sourceSet, inInterface, source4), accept},
			// A mapped destination would be judged by the wrong family's ranges.
			rule{in(ipv6.sourceSet, inInterface, source6), not(inSubnet(destination6, "::ffff:0:0/96")), accept},
			rule{inSubnet(source6, "fe80::/10"), isNeighborDiscovery, accept},
			rule{inSubnet(destination6, "ff02::/16"), drop}, // not counted: router solicitations and the like
			rule{denied},
			rule{drop}, // a refusal would go to the address's real owner
		)},
		// Every flow that a sandbox starts passes here once, wherever it goes next.
		{"steering", &hook{"nat", "prerouting", beforeDNAT}, rules(
			rule{notFrom, accept},
			ruleIf(o.MaxFlowsPerSecond > 0, in(flowRate, inInterface), limited, goTo("too_fast")),
			ruleIf(o.MaxFlows > 0, newFlowsOver(trackedFlows, o.MaxFlows), limited, goTo("too_many")),
			ruleIf(len(o.GatewayRanges) > 0, jump("gateway_ranges")),
			rule{jumpBy(redirectMap, inInterface)},
			ruleIf(o.GatewayOnly, portIs(udpPort, dnsPort), redirectTo(o.DNSPort)),
			ruleIf(o.GatewayOnly, isTCP, redirectTo(o.GatewayPort)),
			ruleIf(o.GatewayOnly, goTo("deny")),
		)},
		{"departure", &hook{"nat", "postrouting", beforeSNAT}, rules(
			rule{in(allowedCounts, inInterface)},
			ruleIf(logs, from, jump(logAllowed)),
			ruleIf(o.Masquerade, from, masquerade),
		)},
		{"input", &hook{"filter", "input", filter}, rules(
			rule{from, goTo("to_host")},
			// The gateway trusts source addresses, and only a sandbox's are checked.
			ruleIf(o.GatewayPort != 0, portIs(tcpPort, o.GatewayPort), isOriginal, goTo("refuse")),
			ruleIf(o.DNSPort != 0, portIs(udpPort, o.DNSPort), isOriginal, goTo("refuse")),
		)},
		{"output", &hook{"filter", "output", filter}, rules(
			rule{notTo, accept},
			receiveLimit,
			// The host's connection to a slot's last user, whose flows have been
			// forgotten, must not deliver its data to the next user.
			rule{isNew, isNotSYNOrRST, reset},
			rule{isInvalid, isNotSYNOrRST, drop},
		)},
		{forwardChain, &hook{"filter", "forward", filter}, rules(
			ruleIf(o.AttachedOnly, from, isOriginal, isTranslated, goTo("deny")),
			rule{from, notTo, isValid, jumpBy(outMap, inInterface)},
			rule{from, goTo("not_allowed")},
			receiveLimit,
			// A denied connection ends at the sandbox's next acknowledgment.
			rule{isTCP, isEstablished, isReply, accept},
			rule{in(attachedSet, outInterface), goTo("to_sandbox")},
			rule{to, drop},
		)},

		{name: "gateway_ranges", rules: inRanges(o.GatewayRanges, func(f family) field { return f.destination }).then(isTCP, redirectTo(o.GatewayPort))},
		{name: "not_allowed", rules: slices.Concat(
			[]rule{
				{isInvalid, drop}, // a stray segment of a redirected connection must not reset it
				{to, goTo("deny")},
			},
			// Only a handshake, or a port that the host publishes, shows that the
			// other side started the flow.
			inboundReply.then(isTCP, accept),
			inboundReply.then(isTranslated, accept),
			[]rule{{goTo("deny")}},
		)},
		{name: "to_sandbox", rules: slices.Concat(
			[]rule{{isRelated, accept}, {isReply, jumpBy(inMap, outInterface)}},
			inRanges(o.InboundSources, func(f family) field { return f.source }).then(goTo("ingress")),
			[]rule{{isNew, isSYN, reset}, {isTCP, isEstablished, reset}, {drop}},
		)},
		{name: "ingress", rules: []rule{
			{isTCP, isEstablished, accept},
			// Only with a SYN, or a forgotten outbound connection could come back as inbound.
			{isNew, isSYN, accept},
			{isTCP, drop},
			{isOriginal, isTranslated, accept},
			{jumpBy(inMap, outInterface)},
			{drop},
		}},
		{name: "to_host", rules: rules(
			rule{isNeighborDiscovery, accept},
			rule{isInvalid, drop},
			rule{isReply, accept},
			ruleIf(o.GatewayPort != 0, portIs(tcpPort, o.GatewayPort), isTranslated, accept),
			ruleIf(o.DNSPort != 0, portIs(udpPort, o.DNSPort), isTranslated, accept),
			rule{jumpBy(hostMap, inInterface)},
			rule{goTo("deny")},
		)},
		{name: "too_fast", rules: rules(ruleIf(logs, jump(logDenied)), rule{drop})},
		{name: "too_many", rules: rules(ruleIf(logs, jump(logDenied)), rule{goTo("refuse")})},
		{name: "deny", rules: rules(
			rule{denied},
			rule{isRST, drop}, // not an attempt to reach anything
			ruleIf(logs, isUnrelated, isOriginal, jump(logDenied)),
			rule{goTo("refuse")},
		)},
		{name: "refuse", rules: []rule{{isTCP, reset}, {prohibit}}},
	}, o.logChains()...)
}

// isSandbox returns the match for an interface that leads to a sandbox, and its opposite.
func (o Options) isSandbox(f field) (is, isNot term) {
	if o.AttachedOnly {
		return in(confinedSet, f), lookup{key: []field{f}, set: confinedSet, negated: true}
	}
	return hasPrefix(f, o.InterfacePrefix), not(hasPrefix(f, o.InterfacePrefix))
}

// inRanges matches the source or the destination, whichever end returns.
func inRanges(ranges []netip.Prefix, end func(family) field) (match anyOf) {
	for _, r := range ranges {
		match = append(match, rule{inPrefix(end(familyOf(r.Addr())), r)})
	}
	return match
}

const logAllowed, logDenied = "log_allowed", "log_denied"

// logChains count every event, and send those within the sandbox's rate to the log.
func (o Options) logChains() []chain {
	if o.ConnectionLog == nil {
		return nil
	}
	const beforeSNAT = 90
	counted := in(eventCounts, inInterface)
	from, _ := o.isSandbox(inInterface)
	within := func(rate string) []rule {
		return []rule{{in(rate, inInterface), counted, leave}, {jumpBy(logMap, inInterface)}, {counted}}
	}
	return []chain{
		{name: logAllowed, rules: within(allowedEventRate)},
		{name: logDenied, rules: within(deniedEventRate)},
		// Flows to a resolver on the host. The gateway logs those that are redirected.
		{"delivery", &hook{"nat", "input", beforeSNAT}, []rule{
			{isTranslated, accept},
			{from, jump(logAllowed)},
		}},
	}
}

// ruleIf returns a rule, or nil, which [rules] leaves out.
func ruleIf(condition bool, terms ...term) rule {
	if !condition {
		return nil
	}
	return terms
}

func rules(all ...rule) []rule {
	var kept []rule
	for _, r := range all {
		if r != nil {
			kept = append(kept, r)
		}
	}
	return kept
}
