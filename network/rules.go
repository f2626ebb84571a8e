package network

import (
	"maps"
	"net/textproto"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/e2bnet/e2bnet/network/internal/override"
)

const (
	maxRuleKeys         = 10
	maxRuleKeyBytes     = 128
	maxHeaders          = 20
	maxHeaderNameBytes  = 64
	maxHeaderValueBytes = 2048
	maxSecretsPerRule   = 32
)

// headerRule is one key of rules, parsed.
type headerRule struct {
	pattern string // in normal form
	key     string // as written
	headers []header
}

type header struct {
	name  string // in canonical form
	value template
}

func (in *parser) readRules(rules map[string][]Rule) {
	if len(rules) == 0 || !in.supports(FeatureRules, "rules") || !in.within("rules", len(rules), maxRuleKeys, "names") {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(rules)) {
		field, list := keyed("rules", key), rules[key]
		rule := headerRule{pattern: in.readRuleKey(field, key), key: key}
		if len(list) > 1 {
			in.addf(field, CodeLimit, "has %d rules; put all the headers in one", len(list))
		} else if len(list) == 1 && list[0].Transform != nil {
			rule.headers = in.readHeaders(field+"[0].transform.headers", list[0].Transform.Headers)
		}
		in.checkOverrides(field, rule)
		in.rules = append(in.rules, rule)
	}
}

// checkOverrides keeps a rule from changing a request after it was decided. With
// such a rule, a tenant could get around the request entries of a ceiling.
func (in *parser) checkOverrides(field string, rule headerRule) {
	i := slices.IndexFunc(rule.headers, func(h header) bool { return override.IsMethod(h.name) || override.IsPath(h.name) })
	if i < 0 {
		return
	}
	for _, e := range in.ruledRequests {
		if _, overlap := intersectPatterns(e.pattern, rule.pattern); overlap {
			in.addf(field, CodeInvalid, "sets %s, which could turn a request that %s allows into another one; remove the header", rule.headers[i].name, shown(e.text))
			return
		}
	}
}

func (in *parser) readRuleKey(field, key string) string {
	if !in.within(field, len(key), maxRuleKeyBytes, "bytes in its name") {
		return ""
	}
	e, refused := in.profile.readEntry(key, ruleKeys)
	if refused.code != "" {
		in.refuseEntry(field, key, ruleKeys, refused)
	} else if same := slices.IndexFunc(in.rules, func(r headerRule) bool { return r.pattern == e.pattern }); same >= 0 {
		in.addf(field, CodeDuplicate, "%s is the same name as %s; keep one", shown(key), shown(in.rules[same].key))
	}
	return e.pattern
}

func (in *parser) readHeaders(field string, values map[string]Secret) []header {
	if !in.within(field, len(values), maxHeaders, "headers") {
		return nil
	}
	headers := make([]header, 0, len(values))
	secrets := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		field := keyed(field, headerNameShown(name))
		h := header{name: textproto.CanonicalMIMEHeaderKey(name)}
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			in.addf(field, CodeInvalid, `is not a header name; use letters, digits and '-', as in {"Authorization": "Bearer ..."}`)
		case !in.within(field, len(name), maxHeaderNameBytes, "bytes in its name"):
		case belongsToConnection(h.name):
			in.addf(field, CodeInvalid, "%s belongs to the connection, so a rule cannot set it; remove it", h.name)
		case slices.ContainsFunc(headers, func(other header) bool { return other.name == h.name }):
			in.addf(field, CodeDuplicate, "%s is given twice, in different letter cases; keep one", h.name)
		}
		h.value = in.readHeaderValue(field, values[name].Reveal())
		for _, part := range h.value {
			if part.placeholder.Kind == PlaceholderSecret {
				secrets[part.placeholder.Name] = true
			}
		}
		headers = append(headers, h)
	}
	in.within(field, len(secrets), maxSecretsPerRule, "distinct secrets")
	return headers
}

// headerNameShown ends a name where it stops being one, because people paste
// "Authorization: Bearer ..." whole.
func headerNameShown(name string) string {
	end := strings.IndexFunc(name, func(r rune) bool { return !httpguts.IsTokenRune(r) })
	if end < 0 {
		return name
	}
	_, size := utf8.DecodeRuneInString(name[end:])
	if end += size; end < len(name) {
		return name[:end] + "..."
	}
	return name
}

func belongsToConnection(canonicalName string) bool {
	switch canonicalName {
	case "Host", "Content-Length", "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
		"Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade":
		return true
	}
	return false
}

func (in *parser) readHeaderValue(field, value string) template {
	if !in.within(field, len(value), maxHeaderValueBytes, "bytes in its value") {
		return nil
	}
	if !httpguts.ValidHeaderFieldValue(value) || !utf8.ValidString(value) {
		in.addf(field, CodeInvalid, "the value has a line break, another control character or invalid UTF-8; remove it")
		return nil
	}
	parts, err := parseTemplate(value)
	if err != nil {
		in.addf(field, CodeInvalid, "the value has %v", err)
	} else if parts.hasPlaceholder() && !in.profile.has(FeaturePlaceholders) {
		in.addf(field, CodeUnsupported, "the value has a placeholder, which this platform does not resolve; write the value itself")
	}
	return parts
}
