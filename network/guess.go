package network

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// entryGuess is what an invalid entry was most likely meant to be, whatever the
// platform supports. Its offers are hosts or ranges, with no port.
type entryGuess struct {
	entryFix
	scheme, port, path string
	hasPort            bool  // the port was written, and is the last of the mistakes
	otherPort          bool  // neither 80 nor 443
	exact              entry // set if the text, without decoration, is a port, request or preset
	exactText          string
	alternative        string // for a wildcard that may have meant its suffix too
}

// schemePorts are the default ports of the URLs that people paste.
var schemePorts = map[string]string{
	"*": "443", "http": "80", "https": "443", "ws": "80", "wss": "443", "ftp": "21", "ssh": "22", "sftp": "22", "smtp": "25",
	"mysql": "3306", "postgres": "5432", "postgresql": "5432", "amqps": "5671", "amqp": "5672", "redis": "6379", "git": "9418", "mongodb": "27017",
}

var (
	scpTarget = regexp.MustCompile(`^[\w.-]+@([\w.-]+):([\w~/.-]*[A-Za-z/][\w~/.-]*)$`) // git@example.com:team/repo
	portSpec  = regexp.MustCompile(`^(\*|\d+(-\d+)?)$`)
)

func guessEntry(text string) (g entryGuess) {
	g.format = "write %s"
	if bare := unquote(text); bare != text {
		text = g.note("has brackets or quotes around it", bare)
	}
	for _, pair := range []string{"[]", "<>", "()"} {
		if n := len(text); n > 2 && text[0] == pair[0] && text[n-1] == pair[1] {
			text = g.note("has brackets or quotes around it", text[1:n-1])
		}
	}
	if g.readExtension(text) {
		return g
	}
	if ranges, ok := g.readRanges(text); ok {
		g.offers = ranges
		return g
	}
	host, ok := g.readAuthority(text)
	if !ok {
		return g
	}
	if ranges, ok := g.readRanges(host); ok {
		g.offers = ranges
	} else if name := g.readName(host); name != "" {
		g.offers = []string{name}
	}
	if g.hasPort {
		g.note("has a port", "")
	}
	return g
}

// hasPath reports whether the text named a part of a server, and not all of it.
func (g entryGuess) hasPath() bool { return strings.Trim(g.path, "/*") != "" }

// webScheme returns the scheme of a request entry for the text, or "" if it names no web request.
func (g entryGuess) webScheme() string {
	switch {
	case g.scheme == "http" || g.scheme == "https":
		return g.scheme
	case g.scheme != "" || !g.hasPath():
		return ""
	case g.port == "80":
		return "http"
	}
	return "https"
}

func unquote(text string) string { return strings.Trim(text, "\"'`“”‘’") }

// readExtension reads a port, request or preset, which the platform may lack.
func (g *entryGuess) readExtension(text string) bool {
	e, kind, err := parseExtension(text)
	if errors.Is(err, errOtherKind) {
		return false
	}
	if err != nil {
		g.note(map[Features]string{FeatureRequests: "is not a valid request entry", FeaturePorts: "has a port that cannot be used"}[kind], "")
		g.obstacle = "; write only its host"
		return true
	}
	g.exact, g.exactText, g.offers = e, text, []string{entry{prefix: e.prefix, pattern: e.pattern}.canonical()}
	g.otherPort = e.udp || e.preset == "" && !slices.Contains(webPorts, e.ports)
	switch kind {
	case FeaturePresets:
		g.note("is a preset, which this list does not take here", "")
	case FeatureRequests:
		g.note("has a method, which this list does not take here", "")
		g.port = e.ports.text()
	default:
		g.note("has a port", "")
		g.hasPort = true
	}
	return true
}

// note records a mistake, and returns the text without it.
func (g *entryGuess) note(mistake, rest string) string {
	g.mistakes = appendNew(g.mistakes, mistake)
	return rest
}

// readAuthority takes a URL, or any part of one, apart and returns its host.
func (g *entryGuess) readAuthority(text string) (host string, ok bool) {
	if match := scpTarget.FindStringSubmatch(text); match != nil {
		text = "ssh://" + match[1] + "/" + match[2]
	}
	scheme, rest, isURL := strings.Cut(text, "://")
	if isURL {
		g.scheme = strings.ToLower(scheme[strings.LastIndexByte(scheme, '+')+1:]) // as in git+https
		g.port, g.obstacle = schemePorts[g.scheme], "; write only its host"
		text = g.note("is a URL", rest)
	}
	if end := strings.IndexAny(text, "/?#"); end >= 0 {
		if strings.Contains(text[end:], "@") && strings.Contains(text[:end], ":") {
			g.note("has credentials in it", "")
			g.obstacle = "; write only the host"
			return "", false // what looks like the host may be part of a password
		}
		text, g.path = text[:end], text[end:]
		if !isURL && strings.Trim(text, "0123456789.") == "" {
			g.obstacle = `, and is not a range; write one such as "203.0.113.0/24"`
			return "", false
		} else if !isURL {
			g.note("has a path", "")
		}
	}
	if at := strings.LastIndexByte(text, '@'); at == 0 {
		return "", false
	} else if at > 0 {
		g.obstacle = "; write only the host"
		if text = text[at+1:]; !isURL {
			g.note("has credentials in it", "")
		}
	}
	if host, port, err := net.SplitHostPort(text); err == nil && portSpec.MatchString(port) {
		text, g.port, g.hasPort = host, port, !isURL
	} else if strings.Count(text, ":") > 1 && !isURL && g.obstacle == "" {
		g.obstacle = `, and is not an IPv6 address; write one such as "2001:db8::1"`
	}
	g.otherPort = (isURL || g.port != "") && g.port != "80" && g.port != "443"
	if bare := strings.Trim(text, "[]"); isRange(bare) {
		text = bare
	}
	return text, true
}

// readRanges reads the ways in which people write addresses.
func (g *entryGuess) readRanges(text string) (ranges []string, ok bool) {
	if isRange(text) {
		return []string{text}, true
	}
	address, mask, hasMask := strings.Cut(text, "/")
	if addr, err := netip.ParseAddr(address); err == nil {
		if bits, size := net.IPMask(net.ParseIP(mask).To4()).Size(); size > 0 && addr.Is4() {
			return []string{g.note("has a netmask", address+"/"+strconv.Itoa(bits))}, true
		}
		if addr.Zone() != "" && !hasMask {
			return []string{g.note("has a zone", addr.WithZone("").String())}, true
		}
		if addr.Unmap().IsUnspecified() && !hasMask {
			g.caveats = append(g.caveats, "covers every address")
			return []string{g.note("is no destination", AllTraffic)}, true
		}
		return nil, !hasMask || strings.Trim(mask, "0123456789.") == "" // the parser's own error says what is wrong
	}
	if octets := strings.Split(strings.TrimRight(text, ".*"), "."); strings.HasSuffix(text, ".*") && len(octets) < 4 {
		if prefix := strings.Join(append(octets, "0", "0", "0")[:4], ".") + "/" + strconv.Itoa(8*len(octets)); isRange(prefix) {
			return []string{g.note(`has a "*" in an address`, prefix)}, true
		}
	}
	from, to, _ := strings.Cut(text, "-")
	first, firstErr := netip.ParseAddr(from)
	last, lastErr := netip.ParseAddr(to)
	if firstErr != nil || lastErr != nil {
		return nil, false
	}
	g.note("is a span of addresses", "")
	g.format, g.obstacle = "write it as CIDR ranges: %s", "; write it as CIDR ranges"
	for _, prefix := range (Range{first.WithZone(""), last.WithZone("")}).Prefixes() {
		ranges = append(ranges, prefix.String())
	}
	return ranges, true
}

var regexpSyntax = strings.NewReplacer(`\.`, ".", `.*`, "*", `.+`, "*", "^", "", "$", "")

// readName returns the name or wildcard that covers a pattern, or "".
func (g *entryGuess) readName(text string) string {
	if strings.Contains(text, `\.`) {
		text = g.note("is a regular expression", regexpSyntax.Replace(text))
	}
	if isPattern(text) {
		return text
	}
	labels := strings.Split(strings.TrimSuffix(text, "."), ".")
	fixed := len(labels) // the first label of the part that has no wildcard
	for fixed > 0 && labels[fixed-1] != "" && !strings.ContainsAny(labels[fixed-1], "*{}<>[]") {
		fixed--
	}
	suffix, bare := strings.Join(labels[fixed:], "."), strings.TrimLeft(text, "*.")
	hasDomain := len(labels)-fixed >= 2 && isPattern(suffix)
	switch start := labels[:fixed]; {
	case slices.Equal(start, []string{""}) || slices.Equal(start, []string{"**"}), // .example.com, **.example.com
		!hasDomain && strings.Count(bare, ".") == 1 && isPattern(bare) && isLetterOrDigit(bare[0]): // *example.com
		if isPattern(bare) {
			g.alternative = bare
			return g.note("is not a name or wildcard", "*."+bare)
		}
	case hasDomain && len(start) > 0 && !slices.Contains(start, ""):
		g.caveats = append(g.caveats, "is wider than a list of the names that you mean")
		return g.note(`has a pattern, and the only wildcard is "*." before a name`, "*."+suffix)
	}
	if _, err := parsePattern(text); len(g.mistakes) > 0 && g.obstacle == "" {
		g.obstacle = ", and " + err.Error()
	}
	return ""
}

func isLetterOrDigit(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' }

func isRange(text string) bool {
	_, isOne, err := parseRange(text)
	return isOne && err == nil
}

func isPattern(text string) bool {
	_, err := parsePattern(text)
	return err == nil
}
