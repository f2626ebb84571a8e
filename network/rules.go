package network

import (
	"maps"
	"net/textproto"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/publicsuffix"

	"github.com/e2bnet/e2bnet/network/internal/override"
)

const (
	maxRuleKeys         = 10
	maxRuleKeyBytes     = 128
	maxHeaders          = 20
	maxHeaderNameBytes  = 64
	maxHeaderValueBytes = 2048
	maxSecretsPerRule   = 32

	headersField = "[0].transform.headers"
)

// headerRule is one key of rules, parsed.
type headerRule struct {
	pattern string          // in normal form
	request *requestPattern // nil for every request
	key     string          // as written
	meaning string          // see entry.meaning
	headers []header
}

type header struct {
	name  string // in canonical form
	value template
}

func (in *parser) readRules(rules map[string][]Rule) {
	if len(rules) == 0 || !in.supports(FeatureRules, "rules") || !in.within("rules", len(rules), maxRuleKeys, "keys") {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(rules)) {
		field, list := keyed("rules", key), rules[key]
		rule := in.readRuleKey(field, key)
		if len(list) > 1 {
			in.addf(field, CodeLimit, "has %d rules; put all the headers in one", len(list))
		} else if len(list) == 1 && list[0].Transform != nil {
			rule.headers = in.readHeaders(field+headersField, list[0])
		}
		if _, isNew := in.newRules[key]; isNew {
			in.checkNewRule(field, rule)
		}
		in.checkOverrides(field, rule)
		in.rules = append(in.rules, rule)
	}
	slices.SortStableFunc(in.rules, func(a, b headerRule) int { return strings.Compare(a.request.breadth(), b.request.breadth()) })
}

// checkNewRule refuses what a stored rule may still have, since that must still compile.
func (in *parser) checkNewRule(field string, rule headerRule) {
	if name, ok := strings.CutPrefix(rule.pattern, "*."); ok {
		if suffix, icann := publicsuffix.PublicSuffix(unlistedLabel + "." + name); icann && len(suffix) >= len(name) {
			in.addf(field, CodeInvalid, `%s would send the headers to anyone who registers a name there; write the servers' own domain, as in "*.example.%s"`, shown(rule.key), name)
		}
	}
	for _, h := range rule.headers {
		field := keyed(field+headersField, headerNameShown(h.name))
		if slices.ContainsFunc(h.value, func(part templatePart) bool { return strings.Contains(part.text.Reveal(), Redacted) }) {
			in.addf(field, CodeInvalid, "the value has %s, which stands for a hidden value; write the real one, or keep the rule by changing the network with PATCH", Redacted)
		} else if kind := h.value.misspelledPlaceholder(); kind != "" {
			in.addf(field, CodeInvalid, "the value has text that looks like a placeholder, and would be sent as it is; write ${e2b.%s.NAME}", kind)
		}
	}
}

// checkOverrides keeps a rule from changing a request after it was decided. With
// such a rule, a tenant could get around the request entries of a ceiling.
func (in *parser) checkOverrides(field string, rule headerRule) {
	i := slices.IndexFunc(rule.headers, func(h header) bool { return override.IsMethod(h.name) || override.IsPath(h.name) })
	if i < 0 {
		return
	}
	if rule.request != nil {
		in.addf(field, CodeInvalid, "sets %s, which could turn a request that its key matches into another one; remove the header", rule.headers[i].name)
		return
	}
	for _, e := range in.ruledRequests {
		if _, overlap := intersectPatterns(e.pattern, rule.pattern); overlap {
			in.addf(field, CodeInvalid, "sets %s, which could turn a request that %s allows into another one; remove the header", rule.headers[i].name, shown(e.text))
			return
		}
	}
}

func (in *parser) readRuleKey(field, key string) headerRule {
	isRequest := strings.Contains(key, "://") && in.profile.has(FeatureRequests)
	if !isRequest && !in.within(field, len(key), maxRuleKeyBytes, "bytes in its name") {
		return headerRule{key: key}
	}
	e, refused := in.profile.readEntry(key, ruleKeys)
	rule := headerRule{pattern: e.pattern, request: e.request, key: key, meaning: e.meaning()}
	same := slices.IndexFunc(in.rules, func(r headerRule) bool { return r.meaning == rule.meaning })
	switch {
	case refused.code != "":
		in.refuseEntry(field, key, ruleKeys, refused)
	case e.request != nil && e.ports.First != httpsPort:
		in.addf(field, CodeInvalid, "%s is not for https on port 443, and rules apply only there; write %q", shown(key), (&requestPattern{e.request.methods, true, e.request.path}).text(e.pattern, httpsPort))
	case same >= 0 && e.request != nil:
		in.addf(field, CodeDuplicate, "%s matches the same requests as %s; keep one", shown(key), shown(in.rules[same].key))
	case same >= 0:
		in.addf(field, CodeDuplicate, "%s is the same name as %s; keep one", shown(key), shown(in.rules[same].key))
	}
	return rule
}

func (in *parser) readHeaders(field string, rule Rule) []header {
	values := rule.Transform.Headers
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
		for i, part := range h.value {
			h.value[i].placeholder.Restricted = rule.Restricted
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
