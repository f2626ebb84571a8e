package network

import (
	"maps"
	"slices"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
)

// Patch is the body of PATCH /sandboxes/{id}/network. It removes, then adds, and keeps
// all that it does not name. Entries and keys are compared by meaning, without their expiry.
type Patch struct {
	Add    Additions `json:"add,omitzero"`
	Remove Removals  `json:"remove,omitzero"`
}

// Additions are what a Patch adds. An entry that is there already gets the new
// expiry, or none. A rule replaces the one with the same key.
type Additions struct {
	AllowOut []string          `json:"allowOut,omitzero"`
	DenyOut  []string          `json:"denyOut,omitzero"`
	Rules    map[string][]Rule `json:"rules,omitzero"`
}

func (a Additions) isEmpty() bool { return len(a.AllowOut)+len(a.DenyOut)+len(a.Rules) == 0 }

// Removals are what a Patch removes.
type Removals struct {
	AllowOut []string `json:"allowOut,omitzero"`
	DenyOut  []string `json:"denyOut,omitzero"`
	// Rules holds keys of Egress.Rules.
	Rules []string `json:"rules,omitzero"`
}

const examplePatch = `send an object such as {"add": {"allowOut": ["pypi.org"]}}`

// ParsePatch reads and validates the body of PATCH /sandboxes/{id}/network, as
// [Profile.ParseUpdate] does for PUT. Give the result to [Profile.Admit].
func (p Profile) ParsePatch(body []byte) (Update, error) {
	var d decoder
	var patch Patch
	decode(&d, body, &patch, examplePatch)
	if len(d.Problems) == 0 {
		patch.readRemovals(&d.report)
	}
	d.prefix = "add."
	added := Config{Egress: Egress{AllowOut: patch.Add.AllowOut, DenyOut: patch.Add.DenyOut, Rules: patch.Add.Rules}}
	if _, err := p.parse(added, &d.report, reading{problemsOnly: true, newRules: patch.Add.Rules, durations: true, mayBeClosed: true}); err != nil {
		return Update{}, err
	}
	return Update{Patch: &patch, ImpliesDenyAll: p.NamesImplyDenyAll}, nil
}

// ParsePreview reads the body of a PATCH, which has "add" or "remove", or else that of a PUT.
func (p Profile) ParsePreview(body []byte) (Update, error) {
	if root, err := jsonscan.Parse(body); err == nil && root.Kind() == jsonscan.Object {
		for key := range root.Members() {
			if key == "add" || key == "remove" {
				return p.ParsePatch(body)
			}
		}
	}
	return p.ParseUpdate(body)
}

// removal is one entry that a patch removes.
type removal struct {
	entry
	meaning   string
	wasListed bool
}

// readRemovals also checks that the patch names something.
func (patch *Patch) readRemovals(problems *report) (allow, deny, rules []removal) {
	remove := patch.Remove
	if patch.Add.isEmpty() && len(remove.AllowOut)+len(remove.DenyOut)+len(remove.Rules) == 0 {
		problems.addf("", CodeRequired, "the body names nothing to add or remove; %s", examplePatch)
	}
	// What the platform no longer accepts can still be removed.
	in := &parser{report: problems, parsedConfig: parsedConfig{profile: Profile{Features: ^Features(0)}}}
	read := func(field string, texts []string, list listKind) (removals []removal) {
		if !in.within(field, len(texts), defaultMaxEntries, "entries") {
			return nil
		}
		for i, text := range texts {
			e, err := parseEntry(text)
			if err != nil || list != allowList {
				if _, refused := in.profile.readEntry(text, list); refused.code != "" {
					in.refuseEntry(indexed(field, i), text, list, refused)
					continue
				}
			}
			e.text, e.index = text, i
			removals = append(removals, removal{entry: e, meaning: e.meaning()})
		}
		return removals
	}
	return read("remove.allowOut", remove.AllowOut, allowList), read("remove.denyOut", remove.DenyOut, denyList), read("remove.rules", remove.Rules, ruleKeys)
}

// checkGrowth keeps patches from building a config that no PUT could send back. The limits on
// counts are not enough, because an entry is stored with all the space around it.
func (p Profile) checkGrowth(patch *Patch, c Config) error {
	if patch == nil || patch.Add.isEmpty() {
		return nil
	}
	size := 0
	for _, text := range slices.AppendSeq(slices.Concat(c.Egress.AllowOut, c.Egress.DenyOut), maps.Keys(c.Egress.Rules)) {
		size += len(text)
	}
	var problems report
	if limit := p.maxBodyBytes(); int64(size) > limit {
		problems.addf("add", CodeLimit, "would make the lists %d bytes long, and they can have %d; remove some entries", size, limit)
	}
	return problems.err()
}

// apply returns a config that shares no memory with before or the patch, and the removals from allowOut.
func (patch *Patch) apply(before Config, impliesDenyAll bool) (Config, []removal, error) {
	var problems report
	allow, deny, rules := patch.readRemovals(&problems)
	if err := problems.err(); err != nil {
		return Config{}, nil, err
	}
	c := before
	e := &c.Egress
	e.AllowOut, e.DenyOut = patchList(e.AllowOut, allow, patch.Add.AllowOut), patchList(e.DenyOut, deny, patch.Add.DenyOut)
	if len(e.AllowOut) == 0 && len(before.Egress.AllowOut) > 0 {
		e.AllowOut = nil
	}
	e.Rules = patchRules(e.Rules, rules, patch.Add.Rules)
	wasImplied := impliesDenyAll && !before.statesDenyAll() && before.wantsDenyAll()
	if wasImplied && (len(patch.Remove.AllowOut) > 0 || !c.wantsDenyAll()) {
		c = c.withDenyAll()
	}
	c = c.Clone()
	keepRestricted(before.Egress.Rules, c.Egress.Rules)
	return c, allow, nil
}

func patchRules(rules map[string][]Rule, remove []removal, add map[string][]Rule) map[string][]Rule {
	if len(remove)+len(add) == 0 {
		return rules
	}
	gone, next := meanings(slices.Collect(maps.Keys(add))), map[string][]Rule{}
	for _, r := range remove {
		gone[r.meaning] = r.text
	}
	for key, rule := range rules {
		if gone[meaning(key)] == "" {
			next[key] = rule
		}
	}
	if maps.Copy(next, add); len(next) == 0 {
		return nil
	}
	return next
}

// patchList keeps each entry's place, and its spelling unless its expiry changes. It
// marks the removals that were listed. The result is nil only if list and add are.
func patchList(list []string, remove []removal, add []string) []string {
	if add == nil && (len(remove) == 0 || list == nil) {
		return list
	}
	keys := make([]string, 0, len(list)+len(add))
	for _, text := range slices.Concat(list, add) {
		keys = append(keys, meaning(text))
	}
	listed, added, done := make(map[string]bool, len(remove)), make(map[string]string, len(add)), map[string]bool{}
	for _, r := range remove {
		listed[r.meaning] = false
	}
	for i, text := range add {
		added[keys[len(list)+i]] = text
	}
	next := make([]string, 0, len(keys))
	for i, text := range slices.Concat(list, add) {
		_, isRemoved := listed[keys[i]]
		switch again, isAdded := added[keys[i]]; {
		case isRemoved && i < len(list):
			listed[keys[i]] = true
		case !isAdded:
			next = append(next, text)
		case done[keys[i]]:
		case untilOf(again) == 0 && untilOf(text) == 0 && again != AllTraffic: // names need the deny-all in this spelling
			next, done[keys[i]] = append(next, text), true
		default:
			next, done[keys[i]] = append(next, again), true
		}
	}
	for i := range remove {
		remove[i].wasListed = listed[remove[i].meaning]
	}
	return next
}

// meanings returns the last text that has each meaning.
func meanings(texts []string) map[string]string {
	byMeaning := make(map[string]string, len(texts))
	for _, text := range texts {
		byMeaning[meaning(text)] = text
	}
	return byMeaning
}

func meaning(text string) string {
	if e, err := parseEntry(text); err == nil {
		return e.meaning()
	}
	return text
}

// meaning is the same for all spellings of an entry, whatever their expiry. It puts e's request in normal form.
func (e entry) meaning() string {
	switch e.until = 0; {
	case e.preset != "":
		return "@" + e.preset
	case e.request != nil:
		slices.Sort(e.request.methods)
		e.request.path.segments = e.request.path.normalSegments()
	}
	return e.canonical()
}
