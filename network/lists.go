package network

import (
	"slices"
	"strings"
)

// maxWidePortEntries limits the entries with ports whose range has a blocked
// range inside it. Each of them takes dozens of rules in a firewall.
const maxWidePortEntries = 100

func (in *parser) readList(field string, texts []string, list listKind) {
	if !in.within(field, len(texts), in.profile.maxEntries(), "entries") {
		return
	}
	addresses := &in.allow
	if list == denyList {
		addresses = &in.deny
	}
	if !in.problemsOnly {
		names := 0
		for _, text := range texts {
			if list == allowList && text != "" && !isDigit(text[len(text)-1]) { // a guess, to size the two lists
				names++
			}
		}
		*addresses, in.names = make([]entry, 0, len(texts)-names), slices.Grow(in.names, names)
	}
	for i, text := range texts {
		if in.seenPresets != nil && list == allowList && in.repeatsPreset(text) {
			continue
		}
		e, refused := in.profile.readEntry(text, list)
		e.text, e.index = text, i
		switch {
		case refused.code != "":
			in.refuseEntry(indexed(field, i), text, list, refused)
		case e.until == unresolved && !in.durations:
			in.addf(indexed(field, i), CodeInvalid, `%s has a duration, which counts from the time of a request; here, write "until" and a time such as %s`, shown(text), exampleTime)
		case e.isPlainRange():
			in.keep(addresses, e)
		default:
			in.addRestricted(e)
		}
	}
	if list == allowList {
		in.extendPresets()
		in.within(field, in.widePorts, maxWidePortEntries, "entries that give ports for very wide ranges")
	}
}

func (in *parser) keep(entries *[]entry, e entry) {
	if !in.problemsOnly {
		*entries = append(*entries, e)
	}
}

// addRestricted adds a name, port, request or preset. Each needs all else denied.
func (in *parser) addRestricted(e entry) {
	if in.restricted.text == "" {
		in.restricted = e
	}
	in.expires = in.expires || e.expires()
	switch {
	case e.preset != "":
		in.addPreset(e)
	case e.pattern != "":
		in.keep(&in.names, e)
		in.checkScheme(e)
		if in.hasRules && e.request != nil && e.ports.First == httpsPort {
			in.ruledRequests = append(in.ruledRequests, e)
		}
	case e.ports.isZero():
		in.keep(&in.allow, e)
	default:
		in.keep(&in.ports, e)
		if r := rangeOf(e.prefix); !e.prefix.IsSingleIP() && len(in.blocked.set.within(r)) > 0 && !in.blocked.set.containsRange(r) {
			in.widePorts++
		}
	}
}

// repeatsPreset takes a repeated preset without reading its entries again.
func (in *parser) repeatsPreset(text string) bool {
	if !strings.HasPrefix(strings.TrimSpace(text), "@") {
		return false
	}
	e, err := parseEntry(text)
	first, seen := in.seenPresets[e.preset]
	if err != nil || !seen || e.expires() && !in.profile.has(FeatureExpiry) || e.until == unresolved && !in.durations {
		return false
	}
	if in.expires = in.expires || e.expires(); e.end() > first.end() {
		first.until, first.text = e.until, text
		in.seenPresets[e.preset] = first
	}
	return true
}

func (in *parser) addPreset(preset entry) {
	if !in.hasPresets {
		in.hasPresets, in.seenPresets = true, map[string]entry{}
	}
	in.seenPresets[preset.preset] = preset
	for _, e := range in.profile.members(preset) {
		e.text, e.index, e.until = preset.text, preset.index, preset.until
		in.addRestricted(e)
	}
}

// extendPresets gives the entries of a repeated preset its latest expiry.
func (in *parser) extendPresets() {
	if !in.expires {
		return
	}
	for _, preset := range in.seenPresets {
		for _, list := range [][]entry{in.allow, in.ports, in.names} {
			i, _ := slices.BinarySearchFunc(list, preset.index, func(e entry, index int) int { return e.index - index })
			for ; i < len(list) && list[i].index == preset.index; i++ {
				list[i].until, list[i].text = preset.until, preset.text
			}
		}
	}
}

// checkScheme keeps each port to one scheme, because a gateway must know whether
// to terminate TLS before it sees a request.
func (in *parser) checkScheme(e entry) {
	if e.request == nil {
		return
	}
	if in.requestPorts == nil {
		in.requestPorts = map[uint16]bool{}
	}
	if tls, seen := in.requestPorts[e.ports.First]; !seen {
		in.requestPorts[e.ports.First] = e.request.tls
	} else if tls != e.request.tls {
		in.addf(indexed("allowOut", e.index), CodeInvalid,
			"%s uses port %d with another scheme than an earlier entry; use one scheme for each port", shown(e.text), e.ports.First)
	}
}

func (in *parser) refuseEntry(field, text string, list listKind, refused refusal) {
	why := refused.cause.Error()
	if refused.needsAdvice && !in.full() { // advice is costly
		why = in.profile.advise(text, list, refused.cause)
	}
	in.addf(field, refused.code, "%s %s", shown(text), why)
}

func (in *parser) requireDenyAll(c Config) {
	switch implied := in.profile.NamesImplyDenyAll; {
	case c.statesDenyAll():
	case in.restricted.text != "" && (implied || in.mayBeClosed), implied && c.Egress.DenyOut == nil && len(c.Egress.AllowOut) > 0:
		in.keep(&in.deny, everyAddress)
	case in.restricted.text != "":
		in.needsDenyAll(in.restricted)
	}
}
