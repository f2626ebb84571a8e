package nftables

import "net/netip"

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

	allowedCounts = "allowed"
	deniedCounts  = "denied"
	limitedCounts = "limited"

	trackedFlows = "flows"
	flowRate     = "flow_rate"
	queryRate    = "query_rate"
	sendRate     = "send_rate"
	receiveRate  = "receive_rate"

	eventCounts = "events"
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
	limit := func(name string, r rate) {
		if r.perSecond > 0 {
			sets = append(sets, set{name: name, key: byInterface, kind: rateSet, rate: r})
		}
	}
	limit(flowRate, rate{perSecond: uint64(o.MaxFlowsPerSecond), burst: uint32(o.MaxFlowsPerSecond)})
	limit(queryRate, rate{perSecond: uint64(o.MaxDNSQueriesPerSecond), burst: uint32(o.MaxDNSQueriesPerSecond)})
	limit(sendRate, rate{perSecond: uint64(o.MaxBytesPerSecond), burst: byteBurst, ofBytes: true})
	limit(receiveRate, rate{perSecond: uint64(o.MaxBytesPerSecond), burst: byteBurst, ofBytes: true})
	if o.ConnectionLog != nil {
		sets = append(sets, set{name: eventCounts, key: byInterface, kind: counterSet})
		for _, name := range []string{allowedEventRate, deniedEventRate} {
			limit(name, rate{perSecond: uint64(o.MaxLogEventsPerSecond), burst: uint32(o.MaxLogEventsPerSecond)})
		}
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
		sets = append(sets, set{name: logMap, key: byInterface, kind: verdictMap})
	}
	if o.MaxFlows > 0 {
		sets = append(sets, set{name: trackedFlows, key: byInterface, kind: flowSet})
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
	from, to := hasPrefix(inInterface, o.InterfacePrefix), hasPrefix(outInterface, o.InterfacePrefix)
	denied, limited := in(deniedCounts, inInterface), in(limitedCounts, inInterface)
	receiveLimit := ruleIf(o.MaxBytesPerSecond > 0, to, in(receiveRate, outInterface), in(limitedCounts, outInterface), drop)
	logs := o.ConnectionLog != nil

	return append([]chain{
		// Before connection tracking, which a forged packet could mislead.
		{"arrival", &hook{"filter", "prerouting", raw}, rules(
			rule{not(from), accept},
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
			rule{not(from), accept},
			ruleIf(o.MaxFlowsPerSecond > 0, in(flowRate, inInterface), limited, goTo("too_fast")),
			ruleIf(o.MaxFlows > 0, flowsOver{trackedFlows, o.MaxFlows}, limited, goTo("too_many")),
			rule{jumpBy(redirectMap, inInterface)},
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
			rule{not(to), accept},
			receiveLimit,
			// The host's connection to a slot's last user, whose flows have been
			// forgotten, must not deliver its data to the next user.
			rule{isNew, isNotSYNOrRST, reset},
			rule{isInvalid, isNotSYNOrRST, drop},
		)},
		{forwardChain, &hook{"filter", "forward", filter}, rules(
			rule{from, not(to), isValid, jumpBy(outMap, inInterface)},
			rule{from, goTo("not_allowed")},
			receiveLimit,
			// A denied connection ends at the sandbox's next acknowledgment.
			rule{isTCP, isEstablished, accept},
			rule{in(attachedSet, outInterface), jump("ingress")},
			rule{jumpBy(inMap, outInterface)},
			rule{to, drop},
		)},

		{name: "not_allowed", rules: []rule{
			{isInvalid, drop}, // a stray segment of a redirected connection must not reset it
			{to, goTo("deny")},
			// Replies to inbound traffic. Only a handshake, or a port that the host
			// publishes, shows that the other side started the flow.
			{isReply, isTCP, accept},
			{isReply, isTranslated, accept},
			{goTo("deny")},
		}},
		{name: "ingress", rules: []rule{
			{isRelated, accept},
			// Only with a SYN, or a forgotten outbound connection could come back as inbound.
			{isNew, isSYN, accept},
			{isTCP, drop},
			{isOriginal, isTranslated, accept},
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
		{name: "deny", rules: rules(rule{denied}, ruleIf(logs, isNew, jump(logDenied)), rule{goTo("refuse")})},
		{name: "refuse", rules: []rule{{isTCP, reset}, {prohibit}}},
	}, o.logChains()...)
}

const logAllowed, logDenied = "log_allowed", "log_denied"

// logChains count every event, and send those within the sandbox's rate to the log.
func (o Options) logChains() []chain {
	if o.ConnectionLog == nil {
		return nil
	}
	const beforeSNAT = 90
	counted := in(eventCounts, inInterface)
	within := func(rate string) []rule {
		return []rule{{in(rate, inInterface), counted, leave}, {jumpBy(logMap, inInterface)}, {counted}}
	}
	return []chain{
		{name: logAllowed, rules: within(allowedEventRate)},
		{name: logDenied, rules: within(deniedEventRate)},
		// Flows to a resolver on the host. The gateway logs those that are redirected.
		{"delivery", &hook{"nat", "input", beforeSNAT}, []rule{
			{isTranslated, accept},
			{hasPrefix(inInterface, o.InterfacePrefix), jump(logAllowed)},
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
