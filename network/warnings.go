package network

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Warnings returns what is valid in config but surely not meant. It returns nothing
// for a config that does not validate.
func (p Profile) Warnings(config Config) []Problem {
	c, err := p.parse(config, &report{}, reading{})
	if err != nil {
		return nil
	}
	return c.warnings(config)
}

func (c *parsedConfig) warnings(config Config) []Problem {
	if config.Egress.isZero() {
		return nil
	}
	var found warnings
	if len(config.Egress.AllowOut) > 0 && len(c.deny) == 0 && !c.internetOff && c.proxy == nil {
		found.addf("allowOut", CodeNoEffect, "restricts nothing, because nothing is denied; add %q to denyOut", AllTraffic)
	}
	if len(config.Egress.DNSServers) > 0 && len(c.names) == 0 {
		found.addf("dnsServers", CodeNoEffect, "opens nothing, because allowOut has no name; list the servers in allowOut")
	}
	found.checkEntries(c)
	found.checkNames(c)
	found.checkRequests(c)
	found.checkRules(c)
	return found
}

type warnings []Problem

func (w *warnings) addf(field string, code Code, format string, args ...any) {
	*w = append(*w, Problem{Field: field, Code: code, Message: fmt.Sprintf(format, args...)})
}

func (w *warnings) checkEntries(c *parsedConfig) {
	blocked, allowed := c.blocked.set, rangeSet(nil)
	if slices.ContainsFunc(c.allow, entry.coversAll) || slices.ContainsFunc(c.deny, func(e entry) bool { return !e.coversAll() }) {
		allowed = newRangeSet(c.withoutExpiring(c.allow)) // or else it covers nothing in denyOut
	}
	unreachable := func(field string, entries []entry) {
		for _, entry := range entries {
			if blocked.covers(&entry) {
				w.addf(indexed(field, entry.index), CodeBlocked,
					"%s is in an always-denied range and stays denied; only the platform's operator can open it", shown(entry.text))
			}
		}
	}
	unreachable("allowOut", c.allow)
	unreachable("allowOut", c.ports)
	if c.ownDNSServers {
		isResolver := func(server entry) bool { return slices.Contains(c.profile.DefaultDNSServers, server.prefix.Addr()) }
		unreachable("dnsServers", slices.DeleteFunc(slices.Clone(c.dns), isResolver))
	}
	for _, entry := range c.deny {
		switch field := indexed("denyOut", entry.index); {
		case blocked.covers(&entry):
			w.addf(field, CodeBlocked, "%s is in an always-denied range already; remove it", shown(entry.text))
		case allowed.covers(&entry):
			w.addf(field, CodeDenyCovered, "%s denies nothing, because allowOut covers it and wins; narrow allowOut", shown(entry.text))
		}
	}
}

var (
	// ownSuffixes always name the guest or the machine that runs it.
	ownSuffixes = []string{"localhost", "localdomain", "ip6-localhost", "docker.internal", "containers.internal", "lima.internal",
		"minikube.internal", "metadata.google.internal", "metadata.goog"}
	privateSuffixes = []string{"internal", "local", "home.arpa", "svc"}
)

func (w *warnings) checkNames(c *parsedConfig) {
	for i := range c.names {
		name := &c.names[i]
		if strings.HasSuffix(name.pattern, ".com") || strings.HasSuffix(name.pattern, ".org") {
			continue // spares most names the lists below
		}
		under := func(suffix string) bool {
			rest, ok := strings.CutSuffix(name.pattern, suffix)
			return ok && (rest == "" || rest[len(rest)-1] == '.')
		}
		isPrivate := slices.ContainsFunc(privateSuffixes, under) || !strings.ContainsAny(name.pattern, ".*")
		switch {
		case slices.ContainsFunc(c.profile.ServiceNames, func(service string) bool { return patternCovers(name.pattern, service) }):
		case slices.ContainsFunc(ownSuffixes, under):
			w.addf(indexed("allowOut", name.index), CodeLocalName, "%s can only mean the sandbox itself or its host; the sandbox always reaches itself and never its host, so remove it", shown(name.text))
		case isPrivate && len(c.profile.Unblock) == 0 && c.proxy == nil:
			w.addf(indexed("allowOut", name.index), CodeLocalName, "%s is not a public name, and private addresses are always denied; write the server's full public name", shown(name.text))
		}
	}
}

func (w *warnings) checkRequests(c *parsedConfig) {
	if c.requestPorts == nil {
		return
	}
	var broad nameMap[entry]
	whole := slices.DeleteFunc(slices.Clone(c.names), func(e entry) bool { return e.request != nil })
	for _, e := range slices.Concat(c.allow, c.ports) {
		if e.coversAll() && !e.udp {
			whole = append(whole, entry{pattern: "*", ports: cmp.Or(e.ports, everyPort), text: e.text})
		}
	}
	whole = slices.DeleteFunc(whole, entry.expires) // the request entry restricts again once they have gone
	for i := range whole {
		broad.add(whole[i].pattern, &whole[i])
	}
	index, found := newNameIndex(whole), 0
	for i := 0; i < len(c.names) && found < maxProblems; i++ { // finding the broader entry's text reads a list
		name := &c.names[i]
		if name.request == nil {
			continue
		}
		if _, covered := reach(index.covering(name.pattern), name.ports.First); covered {
			broader := broad.find(sampleHost(name.pattern), func(e *entry) bool { return e.hasPort(name.ports.First) })
			w.addf(indexed("allowOut", name.index), CodeRequestCovered,
				"%s restricts nothing, because %s allows every request to that server; remove one of the two", shown(name.text), shown(broader.text))
			found++
		}
	}
}

func (w *warnings) checkRules(c *parsedConfig) {
	closed := c.deniesAll() && !slices.ContainsFunc(c.allow, entry.coversAll)
	unless := ""
	if len(c.allow)+len(c.ports) > 0 {
		unless = ", unless it resolves to an allowed address"
	}
	for _, rule := range c.rules {
		if len(rule.headers) == 0 {
			continue
		}
		field := keyed("rules", rule.key)
		if isWildcard(rule.pattern) && strings.Count(rule.pattern, ".") == 1 {
			w.addf(field, CodeRuleTooBroad, "%s sends its headers to a whole top-level domain; name the servers that need them", shown(rule.key))
		}
		overlaps := func(name entry) bool {
			_, ok := intersectPatterns(name.pattern, rule.pattern)
			return ok && name.hasPort(httpsPort)
		}
		if closed && !slices.ContainsFunc(c.names, overlaps) {
			w.addf(field, CodeRuleUnreachable, "%s is not reachable%s, and a rule grants no access; add it to allowOut", shown(rule.key), unless)
		}
	}
}
