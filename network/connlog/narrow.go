package connlog

import (
	"cmp"
	"iter"
	"net/netip"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

// namedEntry is a valid entry with a name or a wildcard, split around it.
type namedEntry struct {
	before  string // such as "GET https://"
	pattern string // in normal form
	after   string // such as ":8443/v1/*"
}

func splitEntry(text string) (e namedEntry, ok bool) {
	text = strings.TrimSpace(text)
	if i := strings.Index(text, "://"); i >= 0 {
		e.before, text = text[:i+len("://")], text[i+len("://"):]
	}
	if i := strings.IndexAny(text, ":/"); i >= 0 {
		text, e.after = text[:i], text[i:]
	}
	if text == "*" {
		e.pattern = text
		return e, true
	}
	suffix, isWildcard := strings.CutPrefix(text, "*.")
	e.pattern = network.NormalizeHost(suffix)
	ok = e.pattern != ""
	if isWildcard {
		e.pattern = "*." + e.pattern
	}
	return e, ok
}

func (e namedEntry) isRequest() bool             { return e.before != "" }
func (e namedEntry) withName(name string) string { return e.before + name + e.after }

func (e namedEntry) requestPort() int {
	text, _, _ := strings.Cut(e.after, "/")
	if port, err := strconv.Atoi(strings.TrimPrefix(text, ":")); err == nil {
		return port
	}
	if strings.HasSuffix(strings.ToLower(e.before), "https://") {
		return httpsPort
	}
	return httpPort
}

func (e namedEntry) hasName(name string) bool {
	suffix, isWildcard := strings.CutPrefix(e.pattern, "*")
	return e.pattern == name || isWildcard && strings.HasSuffix(name, suffix)
}

// namedEntries expands the operator's presets. The built-in ones have only bare names.
func (s *suggester) namedEntries(texts ...string) (entries []namedEntry) {
	for _, text := range texts {
		text, _, _ = strings.Cut(text, " until ") // a suggestion is for later runs too
		expanded := []string{text}
		if name, isPreset := strings.CutPrefix(strings.TrimSpace(text), "@"); isPreset {
			for key, preset := range s.Profile.Presets {
				if strings.EqualFold(strings.TrimPrefix(key, "@"), name) {
					expanded = preset
				}
			}
		}
		for _, text := range expanded {
			if entry, ok := splitEntry(text); ok {
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

// narrowEntries returns the tenant's own entries for an allowed row, if an entry
// made from the row alone would be wider. That is so for a connection that only
// request entries allowed, and for a lookup that no bare name allowed.
func (s *suggester) narrowEntries(row Row) []namedEntry {
	d := row.Destination()
	if row.Outcome != Allowed || row.Reason != network.ReasonAllowOut && row.Reason != ReasonCNAME {
		return nil
	}
	source := []string{cmp.Or(s.written[row.Entry], row.Entry)}
	if row.Reason == ReasonCNAME {
		entry, _ := s.present.MatchName(d.Host)
		source = []string{entry}
	}
	var own []namedEntry
	for _, entry := range s.namedEntries(source...) {
		switch {
		case !entry.hasName(d.Host):
		case entry.isRequest(), entry.after != "" && row.Protocol == network.ProtocolDNS:
			own = append(own, entry)
		case row.Protocol == network.ProtocolDNS || s.compile(entry.withName(d.Host)).Route(d).Allowed:
			return nil
		}
	}
	return own
}

// reuse returns those of own, and of the present request entries, that allow d. Each
// has d's name in place of a wildcard.
func (s *suggester) reuse(own []namedEntry, d network.Destination) (texts []string) {
	take := func(entries []namedEntry, allows func(namedEntry) bool) {
		for _, entry := range entries {
			// Many names times many wildcard entries could take too long.
			if s.room--; s.room < 0 {
				s.omitted = true
				return
			}
			if !allows(entry) {
				continue
			}
			if text := entry.withName(d.Host); s.permits(text, d) {
				texts = append(texts, text)
			} else {
				s.omitted = true
			}
		}
	}
	take(own, func(entry namedEntry) bool {
		policy := s.compile(entry.withName(d.Host))
		return policy != nil && (d.Protocol == network.ProtocolDNS || policy.Route(d).Allowed)
	})
	for pattern := range patternsOf(d.Host) {
		take(s.requests[pattern], func(entry namedEntry) bool {
			return d.Protocol == network.ProtocolDNS || entry.requestPort() == int(d.Addr.Port())
		})
	}
	return texts
}

// patternsOf yields a name, and each wildcard that covers it.
func patternsOf(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for pattern, rest := name, name; yield(pattern) && pattern != "*"; {
			_, rest, _ = strings.Cut(rest, ".")
			pattern = strings.TrimSuffix("*."+rest, ".")
		}
	}
}

// limitsOtherWebPort reports whether only request entries allow d's name on the
// other one of ports 80 and 443. The bare name would allow every request there.
func (s *suggester) limitsOtherWebPort(d network.Destination) bool {
	other := Row{Protocol: network.ProtocolTCP, Host: d.Host, Port: httpPort + httpsPort - d.Addr.Port(), Outcome: Allowed}
	verdict := s.present.Route(other.Destination())
	other.Reason, other.Entry = verdict.Reason, verdict.Entry
	return verdict.Inspect && len(s.narrowEntries(other)) > 0
}

// isLimited reports whether the present policy allows d's connection, but not d's request.
func (s *suggester) isLimited(d network.Destination) bool {
	return !s.present.Route(d).Allowed && s.present.Route(connectionOf(d)).Allowed
}

// requestEntry returns the entry for just one request, if it can be written.
func (s *suggester) requestEntry(d network.Destination) []string {
	port, webPort := d.Addr.Port(), uint16(httpPort)
	if port == httpsPort || s.present.Route(connectionOf(d)).TLS {
		webPort = httpsPort
	}
	onWebPort := d // EntryFor writes requests for the web ports only
	onWebPort.Addr = netip.AddrPortFrom(netip.Addr{}, webPort)
	text, _ := s.Profile.EntryFor(onWebPort)
	entry, ok := splitEntry(text)
	if !ok || !entry.isRequest() || strings.HasSuffix(d.Path, cutMark) {
		return nil
	}
	if !isWeb(d) {
		entry.after = ":" + strconv.Itoa(int(port)) + entry.after
	}
	if text = entry.withName(entry.pattern); !s.compile(text).Route(d).Allowed {
		return nil
	}
	return []string{text}
}

func connectionOf(d network.Destination) network.Destination {
	d.Method, d.Path = "", ""
	return d
}
