package connlog

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/e2bnet/e2bnet/network"
)

// Suggestion holds entries for allowOut, to be used with a denyOut of
// [network.AllTraffic] and the sandbox's present dnsServers. Each list is sorted,
// and is not nil.
type Suggestion struct {
	// AllowOut covers what the sandbox reached.
	AllowOut []string `json:"allowOut"`
	// Denied, added to AllowOut, would open what the sandbox was denied. The guest
	// chose these destinations, so a person must read them first.
	Denied []string `json:"denied"`
	// Incomplete says that AllowOut may lack something, because the log dropped
	// events, or because no permitted entry covers one of the allowed rows.
	Incomplete bool `json:"incomplete"`
}

// SuggestOptions describes the sandbox that a suggestion is for.
type SuggestOptions struct {
	// Profile is the platform's. It accepts every suggested entry.
	Profile network.Profile
	// Config is the sandbox's present config. It supplies the DNS servers, and the
	// request entries, since a log does not list the requests that were allowed.
	Config network.Config
	// Permit, if set, reports whether an entry may be suggested. Use it to leave
	// out what is above the sandbox's ceiling.
	Permit func(entry string) bool
	// Portable writes TCP ports 80 and 443 as E2B's own cloud accepts them: an
	// address has no port, and there are no request entries.
	Portable bool
}

const (
	dnsPort, httpPort, httpsPort = 53, 80, 443
	defaultMaxEntries            = 10_000
)

// Suggest returns the allow list for a log. An entry has a name wherever the log
// knows one, and never has a wildcard name. Failed rows get no entry, and neither
// do denials that no list can lift, such as those of a blocked address.
func Suggest(log Log, options SuggestOptions) Suggestion {
	log.Entries = slices.Clone(log.Entries)
	for i, row := range log.Entries {
		log.Entries[i].Host = network.NormalizeHost(row.Host)
	}
	s := newSuggester(log, options)
	reached := log.Filter(Allowed).Entries
	allowOut, policy := s.cover(reached, nil)
	isMissing := func(row Row) bool { return !allows(policy, row) }
	incomplete := log.Dropped > 0 || s.omitted || slices.ContainsFunc(reached, isMissing)

	denied := slices.DeleteFunc(log.Filter(Denied).Entries, func(row Row) bool {
		return !deniedByLists(row) || covers(policy, row) || s.isNoise(row)
	})
	both, _ := s.cover(denied, allowOut)
	return Suggestion{AllowOut: sorted(allowOut), Denied: sorted(both[len(allowOut):]), Incomplete: incomplete}
}

func sorted(entries []string) []string {
	entries = append([]string{}, entries...)
	slices.Sort(entries)
	return entries
}

type suggester struct {
	SuggestOptions
	present  *network.Policy         // of Config; nil if Config is not valid
	requests map[string][]namedEntry // the request entries of present, by pattern
	names    logNames
	// written has the entries of Config whose text differs in a row, by that text.
	written map[string]string

	room    int  // how many more of the tenant's entries may be examined
	omitted bool // an entry was left out, though the rest may allow its connection
}

func newSuggester(log Log, options SuggestOptions) *suggester {
	s := &suggester{SuggestOptions: options, names: namesIn(log), written: map[string]string{}, requests: map[string][]namedEntry{}}
	for _, entry := range s.Config.Egress.AllowOut {
		if logged := appendPrintable(nil, entry, maxEntryBytes); string(logged) != entry {
			s.written[string(logged)] = entry
		}
	}
	s.room = 2 * max(s.maxEntries(), defaultMaxEntries)
	s.present, _ = s.Profile.Compile(s.Config)
	for _, entry := range s.namedEntries(s.Config.Egress.AllowOut...) {
		if entry.isRequest() && s.present != nil {
			s.requests[entry.pattern] = append(s.requests[entry.pattern], entry)
		}
	}
	return s
}

func (s *suggester) maxEntries() int { return cmp.Or(max(s.Profile.MaxEntries, 0), defaultMaxEntries) }

// The stages of cover. A connection's entry also allows the lookup of its name,
// and any name opens the DNS servers, so a later stage often needs no entry.
const (
	connections = iota
	lookups
	serverTraffic
	stages
)

func stageOf(row Row) int {
	switch {
	case row.Protocol == network.ProtocolDNS:
		return lookups
	case row.Port == dnsPort && row.Host == "":
		return serverTraffic
	}
	return connections
}

// cover appends entries for rows to a copy of entries, and returns their policy.
func (s *suggester) cover(rows []Row, entries []string) ([]string, *network.Policy) {
	entries = slices.Clone(entries)
	var policy *network.Policy
	for stage := range stages {
		found, seen := map[string]bool{}, map[Row]bool{}
		for _, row := range rows {
			if stage == serverTraffic && row.Port == dnsPort && row.Protocol == network.ProtocolTCP && !covers(policy, row) {
				row.Host = "" // a name does not open the operator's resolver if dnsServers lists others
			}
			if stageOf(row) != stage || covers(policy, row) {
				continue
			}
			for _, entry := range s.entriesFor(row, seen) {
				found[entry] = true
			}
		}
		for _, entry := range entries {
			delete(found, entry)
		}
		if len(found) > 0 || policy == nil {
			entries, policy = s.fit(entries, slices.Sorted(maps.Keys(found)))
		}
	}
	return entries, policy
}

// covers is like allows, but a lookup needs its name in the list. An open server
// is not enough, since the first name in a list turns the DNS filter on.
func covers(policy *network.Policy, row Row) bool {
	if row.Protocol == network.ProtocolDNS {
		_, ok := policy.MatchName(row.Destination().Host)
		return ok
	}
	return allows(policy, row)
}

// fit appends all of more to entries, or fewer if the platform's limits require it.
func (s *suggester) fit(entries, more []string) ([]string, *network.Policy) {
	n := min(len(more), s.maxEntries()-len(entries))
	for ; ; n /= 2 {
		all := slices.Concat(entries, more[:n])
		if policy := s.compile(all...); policy != nil || n == 0 {
			s.omitted = s.omitted || n < len(more)
			return all, policy
		}
	}
}

// compile returns nil, which denies everything, if the platform refuses the entries.
func (s *suggester) compile(entries ...string) *network.Policy {
	policy, _ := s.Profile.Compile(s.configOf(entries...))
	return policy
}

func (s *suggester) configOf(entries ...string) network.Config {
	return network.Config{Egress: network.Egress{AllowOut: entries, DenyOut: []string{network.AllTraffic}, DNSServers: s.Config.Egress.DNSServers}}
}

// entriesFor returns nothing for a row that only repeats one in seen at another address.
func (s *suggester) entriesFor(row Row, seen map[Row]bool) []string {
	d := row.Destination()
	if own := s.narrowEntries(row); len(own) > 0 {
		key := Row{Protocol: row.Protocol, Host: d.Host, Port: row.Port, Entry: row.Entry}
		if seen[key] {
			return nil
		}
		seen[key] = true
		return s.reuse(own, d)
	}
	for _, entry := range s.candidates(row) {
		if s.permits(entry, d) && (row.Outcome == Allowed || !s.isLocalName(entry)) {
			return []string{entry}
		}
	}
	return nil
}

// candidates returns the entries that would allow a row, the best first.
func (s *suggester) candidates(row Row) (entries []string) {
	d, profile := row.Destination(), s.Profile
	if s.Portable && isWeb(d) {
		profile.Features, profile.Presets = profile.Features&(network.E2B().Features|network.FeatureDNSFilter), nil
	}
	add := func(d network.Destination) {
		if entry, ok := profile.EntryFor(d); ok {
			entries = append(entries, entry)
		}
	}
	switch {
	case row.Protocol == network.ProtocolDNS:
		if network.NormalizeHost(d.Host) != "" {
			add(network.Destination{Host: d.Host, Protocol: network.ProtocolDNS})
		}
		return entries
	case row.Protocol == ProtocolHTTP && (s.isLimited(d) || profile.Features&network.FeatureRequests != 0 && isWeb(d)):
		// The whole server's entry is offered only if no request to that server is allowed.
		if entries = s.requestEntry(d); entries != nil || s.present.Route(connectionOf(d)).Allowed {
			return entries
		}
	}
	d = connectionOf(d)
	add(d)
	name := d.Host
	if name != "" && slices.Contains(entries, name) {
		if s.limitsOtherWebPort(d) {
			entries = nil
		}
		if profile.Features&network.FeaturePorts != 0 {
			entries = append(entries, name+":"+strconv.Itoa(int(row.Port)))
		}
	}
	// A ceiling may have just the address. So may the policy that allowed the row.
	if d.Host = ""; name != "" && (s.Permit != nil && len(entries) > 0 || len(entries) == 0 && s.present.Route(d).Allowed) {
		add(d)
	}
	return entries
}

func (s *suggester) permits(entry string, d network.Destination) bool {
	if s.Portable && (isWeb(d) || d.Protocol == network.ProtocolDNS) && network.E2B().Validate(s.configOf(entry)) != nil {
		return false
	}
	return s.Permit == nil || s.Permit(entry)
}

func isWeb(d network.Destination) bool {
	return d.Protocol == network.ProtocolTCP && (d.Addr.Port() == httpPort || d.Addr.Port() == httpsPort)
}

// isLocalName reports whether an entry's name cannot lead outside the platform.
func (s *suggester) isLocalName(entry string) bool {
	config := s.configOf(entry)
	if proxy := s.present.Proxy(); proxy != nil {
		config.Egress.Proxy = &network.Proxy{Address: proxy.Address} // the proxy may know a private name
	}
	return slices.ContainsFunc(s.Profile.Warnings(config), func(p network.Problem) bool { return p.Code == network.CodeLocalName })
}
