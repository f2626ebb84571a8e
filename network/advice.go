package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// advise explains why an entry is invalid, and offers the entries that it was
// meant to be. It offers only what the list accepts on this platform. The text
// finishes a sentence that begins with the quoted entry.
func (p Profile) advise(text string, list listKind, cause error) string {
	const maxAdvisedBytes = 1024
	if len(text) > maxAdvisedBytes || errors.Is(cause, errNameTooLong) {
		return cause.Error()
	}
	text, mistakes := stripDecoration(text)
	if rest, _, found := cutExpiry(text); found && list == allowList && p.has(FeatureExpiry) {
		return p.adviseOn(rest, mistakes, list, cause) + ", and then the expiry"
	}
	return p.adviseOn(text, mistakes, list, cause)
}

// adviseOn takes text with no decoration, and the mistakes that were found so far.
func (p Profile) adviseOn(text string, mistakes []string, list listKind, cause error) string {
	const maxOffers = 12
	parts := splitEntries(text)
	if _, _, err := parseExtension(unquote(text)); !errors.Is(err, errOtherKind) {
		parts = []string{text} // a request entry has spaces and commas of its own
	}
	if isHostsLine(text) {
		return "looks like a line of a hosts file, which often lists names to block; give one name or address, if it belongs in this list"
	}
	if len(parts) > 1 {
		mistakes = append(mistakes, "has a comma, semicolon or space in it")
	}
	var offers, caveats []string
	var fix entryFix
	for _, part := range parts {
		fix = p.fixEntry(part, list)
		mistakes, offers = appendNew(mistakes, fix.mistakes...), appendNew(offers, fix.offers...)
		caveats = appendNew(caveats, fix.caveats...)
		// A word such as "deny" or "except" changes the meaning of its neighbors.
		if len(fix.offers) == 0 || len(parts) > 1 && !strings.ContainsAny(part, ".:@") {
			offers = nil
			break
		}
	}
	var caveat string
	if len(caveats) > 0 {
		caveat = ", which " + strings.Join(caveats, ", and ")
	}
	what := strings.Join(mistakes, ", and ")
	switch {
	case what == "" && fix.obstacle == "":
		return cause.Error()
	case len(parts) > 1 && (offers == nil || len(offers) > maxOffers):
		return what + "; give each entry a string of its own"
	case len(parts) > 1:
		return what + "; give each entry a string of its own: write " + quoteAll(offers) + caveat
	case offers == nil:
		return strings.TrimPrefix(what+fix.obstacle, ", and ")
	}
	return what + "; " + fmt.Sprintf(fix.format, quoteAll(offers)) + caveat
}

// isHostsLine reports whether text is an address and then names, with only spaces between.
func isHostsLine(text string) bool {
	fields := strings.Fields(text)
	if len(fields) < 2 {
		return false
	}
	_, err := netip.ParseAddr(fields[0])
	return err == nil && len(fields[1]) > 1 && isPattern(fields[1])
}

func appendNew(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

func quoteAll(entries []string) string {
	quoted := make([]string, len(entries))
	for i, entry := range entries {
		quoted[i] = strconv.Quote(entry)
	}
	return strings.Join(quoted, ", ")
}

var (
	trailingComment = regexp.MustCompile(`\s+(#|//|\().*$`)
	listBullet      = regexp.MustCompile(`^[-•]\s+|^\*\s+([^/]*$)`) // "* https://..." is a request entry
)

// stripDecoration removes what comes along when a line is copied from a list.
func stripDecoration(text string) (rest string, mistakes []string) {
	text = strings.TrimSpace(text)
	strip := func(mistake, without string) {
		if without != text && without != "" {
			text, mistakes = without, append(mistakes, mistake)
		}
	}
	strip("has a comment", trailingComment.ReplaceAllString(text, ""))
	strip("starts with a list bullet", listBullet.ReplaceAllString(text, "$1"))
	strip("has a stray comma or semicolon", strings.Trim(text, ",; "))
	return text, mistakes
}

// splitEntries splits several entries that were written as one.
func splitEntries(text string) []string {
	// A password, a query or a {a,b} pattern may hold a comma.
	commasSeparate := !strings.ContainsAny(text, "@?{")
	return strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || commasSeparate && (r == ',' || r == ';') })
}

// entryFix is the correction of one entry.
type entryFix struct {
	mistakes []string
	offers   []string
	format   string   // for the quoted offers
	caveats  []string // how the offers are wider than what was written, to follow "which"
	obstacle string   // why there is no offer, to follow the mistakes
}

const onlyWebPorts = ", but names hold only on ports 80 and 443 here; for another port, allow the server's address or range"

func (p Profile) fixEntry(text string, list listKind) entryFix {
	guess := guessEntry(text)
	fix := guess.entryFix
	if len(fix.offers) == 0 {
		return fix
	}
	if exact, ok := p.fixExactly(guess, list); ok {
		return exact
	}
	if guess.exact.preset != "" {
		if fix.offers = builtInPresets[guess.exact.preset]; p.has(FeaturePresets) && list == allowList || fix.offers == nil {
			return fix.without("; list the entries themselves")
		}
	}
	isName := !isRange(fix.offers[0])
	switch {
	case !isName && (guess.otherPort || guess.port != "" || guess.hasPort):
		fix.caveats = append(fix.caveats, "covers every port")
	case !guess.otherPort && guess.hasPort && list == allowList:
		fix.caveats = append(fix.caveats, "covers ports 80 and 443")
	case !guess.otherPort:
	case isName && list == ruleKeys:
		return fix.without(", and rules apply only on port 443; remove the rule, or serve on that port")
	case isName && list == allowList && p.has(FeaturePorts|FeatureNamePorts):
		return fix.without(`; give the port after the name, as in "example.com:22"`)
	case isName && list == allowList && p.has(FeatureNames):
		return fix.without(onlyWebPorts)
	}
	if guess.hasPath() || guess.exact.request != nil {
		fix.caveats = append(fix.caveats, everyRequest(list))
	}
	if guess.hasPort {
		fix.mistakes = append(fix.mistakes, "entries have none")
	}
	for _, offer := range fix.offers {
		if _, refused := p.readEntry(offer, list); refused.code != "" {
			return fix.without(", and even when corrected it " + refused.cause.Error())
		}
	}
	if guess.alternative != "" {
		fix.format += " for its subdomains, or " + strconv.Quote(guess.alternative)
	}
	return fix
}

func everyRequest(list listKind) string {
	if list == allowList {
		return "allows every request to that server"
	}
	return "covers every request to that server"
}

// fixExactly offers an entry that keeps the port, the request or the preset, if
// the platform accepts one.
func (p Profile) fixExactly(guess entryGuess, list listKind) (fix entryFix, ok bool) {
	fix = guess.entryFix
	if guess.hasPort || guess.exact != (entry{}) {
		fix.mistakes = fix.mistakes[:len(fix.mistakes)-1] // the port, request or preset is no mistake here
	}
	host, port := fix.offers[0], strings.Replace(guess.port, "*", everyPort.text(), 1)
	path, _, _ := strings.Cut(strings.ReplaceAll(guess.path, "#", "?"), "?")
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	var candidates []string
	var pathIsWider bool
	if guess.exact != (entry{}) {
		candidates = append(candidates, guess.exactText)
	} else if scheme := guess.webScheme(); scheme != "" {
		if pattern, err := parsePath(cmp.Or(path, "/")); path == "" || path == "/" || err == nil || errors.Is(err, errPartialWildcard) {
			if len(path) <= 1 {
				pattern = pathPattern{rest: true}
			}
			port = cmp.Or(port, schemePorts[scheme])
			candidates = append(candidates, "* "+origin(scheme == "https", host, parsePort(port))+pattern.text())
			pathIsWider = path != guess.path || errors.Is(err, errPartialWildcard)
		}
	}
	if port != "" && (guess.hasPort || guess.otherPort) {
		candidates = append(candidates, host+":"+port)
	}
	for _, candidate := range candidates {
		if _, refused := p.readEntry(candidate, list); refused.code != "" || len(fix.offers) > 1 {
			continue
		}
		if url, isRequest := strings.CutPrefix(candidate, "* "); isRequest && guess.exact == (entry{}) {
			fix.mistakes = append(fix.mistakes, "has no method")
			fix.format = "write %s for any method, or " + strings.ReplaceAll(strconv.Quote("GET "+url), "%", "%%")
			if pathIsWider {
				fix.caveats = append(fix.caveats, "matches more URLs than that")
			}
		} else if guess.hasPath() {
			fix.caveats = append(fix.caveats, everyRequest(list))
		}
		if len(fix.mistakes) == 0 {
			fix.mistakes = []string{"has a port that is not a number or range"}
		}
		fix.offers = []string{candidate}
		return fix, true
	}
	return fix, false
}

func (f entryFix) without(obstacle string) entryFix {
	f.offers, f.obstacle = nil, obstacle
	return f
}
