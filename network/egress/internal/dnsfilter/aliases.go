package dnsfilter

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	maxAliases     = 512 // for each sandbox
	maxChainLength = 16  // CNAME records in one response
	// A target resolves for its record's TTL, within these limits. The minimum
	// gives a client time to follow a record whose TTL is zero.
	minAliasLifetime, maxAliasLifetime = time.Minute, 24 * time.Hour
)

// cname is one step of a chain of CNAME records.
type cname struct {
	target string
	ttl    time.Duration
}

// cnameChain returns the CNAME records of a response that lead on from name, in
// the order of the chain. It ignores all other records.
func cnameChain(response []byte, name string) []cname {
	var parser dnsmessage.Parser
	if _, err := parser.Start(response); err != nil || parser.SkipAllQuestions() != nil {
		return nil
	}
	byOwner := map[string]cname{}
	for {
		header, err := parser.AnswerHeader()
		if err != nil {
			break
		}
		if header.Type == dnsmessage.TypeCNAME && header.Class == dnsmessage.ClassINET {
			record, err := parser.CNAMEResource()
			if err != nil {
				break
			}
			byOwner[hostname(header.Name)] = cname{hostname(record.CNAME), time.Duration(header.TTL) * time.Second}
		} else if parser.SkipAnswer() != nil {
			break
		}
	}
	var chain []cname
	for len(chain) < maxChainLength && byOwner[name].target != "" {
		next := byOwner[name]
		delete(byOwner, name) // ends a loop
		chain, name = append(chain, next), next.target
	}
	return chain
}

// aliasTable remembers the CNAME targets that a sandbox's allowed lookups led to.
// Some clients query each name of a chain separately.
type aliasTable struct {
	mu      sync.Mutex
	aliases []alias // the least recently learned first
}

type alias struct {
	target  string
	origin  string // the name that the policy allowed
	expires time.Time
}

// origin returns an allowed name that led to target.
func (t *aliasTable) origin(target string, allowed func(string) bool, now time.Time) (string, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	found, ok := t.find(target, allowed, now)
	return found.origin, ok
}

func (t *aliasTable) find(target string, allowed func(string) bool, now time.Time) (alias, bool) {
	for _, a := range slices.Backward(t.aliases) {
		if a.target == target && now.Before(a.expires) && allowed(a.origin) {
			return a, true
		}
	}
	return alias{}, false
}

// learn records the chain in the response for name. If name is only a target
// itself, the chain gets the origin of that target and does not outlive it.
func (t *aliasTable) learn(name string, chain []cname, allowed func(string) bool, now time.Time) {
	if len(chain) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	parent, ok := alias{origin: name, expires: now.Add(maxAliasLifetime)}, allowed(name)
	if !ok {
		if parent, ok = t.find(name, allowed, now); !ok {
			return
		}
	}
	for _, record := range chain {
		learned := alias{record.target, parent.origin, now.Add(min(max(record.ttl, minAliasLifetime), parent.expires.Sub(now)))}
		t.aliases = slices.DeleteFunc(t.aliases, func(a alias) bool {
			return !now.Before(a.expires) || a.target == learned.target && a.origin == learned.origin
		})
		if len(t.aliases) == maxAliases {
			t.aliases = slices.Delete(t.aliases, 0, 1)
		}
		t.aliases = append(t.aliases, learned)
	}
}
