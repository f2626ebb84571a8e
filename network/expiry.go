package network

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
)

const (
	shortestDuration = time.Second
	exampleTime      = "2027-01-02T03:04:05Z"
	// unresolved is the expiry of an entry that has a duration, until it is admitted.
	unresolved = math.MaxInt64
)

// expiry is the end of an entry: " for 5m" or " until 2027-01-02T03:04:05Z".
type expiry struct {
	isDuration bool
	value      string
}

// cutExpiry cuts an entry at its first word "for" or "until" that follows its destination.
func cutExpiry(text string) (rest string, e expiry, found bool) {
	if strings.IndexByte(text, ' ') < 0 && strings.IndexByte(text, '\t') < 0 && strings.IndexByte(text, 0xc2) < 0 { // most entries have none of them
		return text, e, false
	}
	text = strings.TrimSpace(text)
	// The words before a scheme are the methods of a request entry.
	for tail := text[max(strings.Index(text, "://"), 0):]; ; {
		if _, tail = cutWord(tail); tail == "" {
			return text, e, false
		}
		word, value := cutWord(tail)
		if isDuration := strings.EqualFold(word, "for"); isDuration || strings.EqualFold(word, "until") {
			return strings.TrimSpace(text[:len(text)-len(tail)]), expiry{isDuration, value}, true
		}
	}
}

// cutWord returns the first word of text, and what follows the space after it.
func cutWord(text string) (word, rest string) {
	for i := range len(text) {
		if text[i] == ' ' || text[i] == '\t' || text[i] == 0xc2 && strings.HasPrefix(text[i:], "\u00a0") {
			return text[:i], strings.TrimSpace(text[i:])
		}
	}
	return text, ""
}

// parse returns entry.until. An error finishes a sentence that begins with the quoted entry.
func (e expiry) parse() (int64, error) {
	if e.isDuration {
		if duration, err := time.ParseDuration(e.value); err != nil {
			return 0, errors.New(`has a bad duration; after "for" write one such as 90s, 5m or 1h30m`)
		} else if duration < shortestDuration {
			return 0, errors.New(`lasts less than a second; write "for 1s" or longer`)
		}
		return unresolved, nil
	}
	at, ok := jsonscan.ParseTime(e.value)
	if !ok || at.UTC().Year() > 9999 {
		return 0, fmt.Errorf(`has a bad time; after "until" write a date, a time and a zone, such as %s`, exampleTime)
	}
	return max(at.UnixMilli(), 1), nil
}

func untilText(until int64) string { return " until " + untilTime(until).Format(time.RFC3339Nano) }

func untilTime(until int64) time.Time {
	if until == 0 {
		return time.Time{}
	}
	return time.UnixMilli(until).UTC()
}

// untilOf returns the expiry of an entry, or zero if it has none that is valid.
func untilOf(text string) (until int64) {
	if _, e, found := cutExpiry(text); found {
		until, _ = e.parse()
	}
	return until
}

func (p Profile) readExpiring(rest string, end expiry, list listKind) (e entry, refused refusal) {
	switch e, refused = p.readEntry(rest, list); {
	case refused.needsAdvice: // the word may be part of a comment
		return e, refused
	case list != allowList:
		return e, refuse(CodeInvalid, "has an expiry, and only entries of allowOut can; remove the expiry")
	case !p.has(FeatureExpiry):
		return e, refuse(CodeUnsupported, "has an expiry, which this platform does not enforce; remove the expiry, and remove the entry later")
	}
	var err error
	if e.until, err = end.parse(); err != nil {
		return e, refusal{code: CodeInvalid, cause: err}
	}
	return e, refused
}

// resolveExpiries rewrites each valid expiry as a time in UTC, so that sending it again does not extend it.
func resolveExpiries(allowOut []string, now time.Time) {
	for i, text := range allowOut {
		rest, e, found := cutExpiry(text)
		if !found {
			continue
		}
		if until, _ := e.parse(); until == unresolved {
			duration, _ := time.ParseDuration(e.value)
			allowOut[i] = rest + untilText(now.Add(duration).UnixMilli())
		} else if until != 0 {
			allowOut[i] = rest + untilText(until)
		}
	}
}

// NextExpiry returns when the first entry of c expires, or the zero time if none does.
func (c Config) NextExpiry() time.Time {
	var next int64
	for _, text := range c.Egress.AllowOut {
		if until := untilOf(text); until != unresolved {
			next = earlier(next, until)
		}
	}
	return untilTime(next)
}

// earlier takes zero for never.
func earlier(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

func hasEnded(until int64, now time.Time) bool { return until != 0 && until <= now.UnixMilli() }

// Expire returns c without the entries that have expired at now. It never opens a sandbox:
// if those entries only implied a deny-all, the result states it. It does not change c,
// and the result shares memory with it.
func (c Config) Expire(now time.Time) Config {
	ended := func(text string) bool { return hasEnded(untilOf(text), now) }
	if !slices.ContainsFunc(c.Egress.AllowOut, ended) {
		return c
	}
	if c.Egress.AllowOut = slices.DeleteFunc(slices.Clone(c.Egress.AllowOut), ended); len(c.Egress.AllowOut) == 0 {
		c.Egress.AllowOut = nil
	}
	return c.withDenyAll()
}

// expiredWarnings are for the entries that a request sends too late.
func expiredWarnings(field string, allowOut []string, now time.Time) []Problem {
	var found report
	for i, text := range allowOut {
		if hasEnded(untilOf(text), now) && !found.full() {
			found.addf(indexed(field, i), CodeExpired, "%s has already expired, so it was dropped; it is now %s", shown(text), now.UTC().Format(time.RFC3339))
		}
	}
	return found.Problems
}
