package network

import "slices"

// Restricted returns e with a copy of its rules, in which [Rule.Restricted] is set.
// Package e2bhttp calls it on what a restricted key sends. Routes of your own must too.
func (e Egress) Restricted() Egress {
	e.Rules = cloneRules(e.Rules)
	for _, rules := range e.Rules {
		for i := range rules {
			rules[i].Restricted = true
		}
	}
	return e
}

// keepRestricted marks each rule of next that still names a secret of the restricted
// rule before it. Otherwise a full key that reads a network and sends it back would
// release that secret to the server that the restricted key chose.
func keepRestricted(before, next map[string][]Rule) {
	restricted := map[string][]string{} // the names of secrets, by the meaning of the rule's key
	for key, rules := range before {
		if len(rules) > 0 && rules[0].Restricted {
			restricted[meaning(key)] = rules[0].secretNames()
		}
	}
	if len(restricted) == 0 {
		return
	}
	for key, rules := range next {
		names := restricted[meaning(key)]
		for i, rule := range rules {
			if slices.ContainsFunc(rule.secretNames(), func(name string) bool { return slices.Contains(names, name) }) {
				rules[i].Restricted = true
			}
		}
	}
}

func (r Rule) secretNames() (names []string) {
	if r.Transform == nil {
		return nil
	}
	for _, value := range r.Transform.Headers {
		parts, _ := parseTemplate(value.Reveal()) // validation reports an error
		for _, part := range parts {
			if part.placeholder.Kind == PlaceholderSecret {
				names = append(names, part.placeholder.Name)
			}
		}
	}
	return names
}
