package network

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxExpandedBytes limits the values of one rule together. Literal values, at most
// 40 KiB, always fit.
const maxExpandedBytes = 64 << 10

// ErrHeadersTooLarge is the error of [HeaderRule.Headers] for values that have more
// than 64 KiB together, once their placeholders are filled in.
var ErrHeadersTooLarge = errors.New("the rule's headers have more than 64 KiB with their placeholders filled in")

// HeaderRule is the rule for one request. The zero value sets no header.
type HeaderRule struct{ headers []header }

// RuleFor returns the most specific rule for an HTTPS request to port 443 of host.
// Rules do not merge. methods and paths are the request's own, as the guest wrote
// them, and those of any header that overrides them. A rule that is keyed by a
// request entry applies only if the entry matches all of them.
//
// An exact name is more specific than a wildcard, and a longer wildcard than a
// shorter one. For one name, paths are compared segment by segment: text beats "*",
// which beats a final "/*", and any request entry beats the bare name. Then fewer
// methods win, and then the key that sorts first.
func (p *Policy) RuleFor(host string, methods, paths []string) HeaderRule {
	if p.missing() {
		return HeaderRule{}
	}
	rule := p.rules.find(host, func(rule *headerRule) bool {
		switch {
		case rule.request == nil:
			return true
		case len(rule.headers) == 0: // it withholds a broader rule's headers, so doubt counts the other way
			return rule.request.mayMatch(methods, paths)
		}
		return rule.request.matchesAll(methods, paths)
	})
	if rule == nil {
		return HeaderRule{}
	}
	return HeaderRule{rule.headers}
}

// hasRuleFor reports whether some request to host may get headers.
func (p *Policy) hasRuleFor(host string) bool {
	rule := p.rules.find(host, func(rule *headerRule) bool { return rule.request == nil || len(rule.headers) > 0 })
	return rule != nil && len(rule.headers) > 0
}

// IsZero reports whether r sets no header.
func (r HeaderRule) IsZero() bool { return len(r.headers) == 0 }

// Equal reports whether two rules set the same headers, with the same placeholders.
func (r HeaderRule) Equal(other HeaderRule) bool {
	samePart := func(a, b templatePart) bool { return a.placeholder == b.placeholder && a.text.Equal(b.text) }
	return slices.EqualFunc(r.headers, other.headers, func(a, b header) bool {
		return a.name == b.name && slices.EqualFunc(a.value, b.value, samePart)
	})
}

// Headers returns the headers to set, by canonical name. Placeholders go to resolve.
// After any error, fail the request.
//
// In a value of the form "Basic user:password", what follows "Basic " is encoded if
// the header is Authorization or the value has a placeholder.
func (r HeaderRule) Headers(resolve func(Placeholder) (Secret, error)) (map[string]Secret, error) {
	headers, room := make(map[string]Secret, len(r.headers)), maxExpandedBytes
	for _, h := range r.headers {
		value := h.value[0].text
		if h.value.hasPlaceholder() || h.name == "Authorization" {
			text, err := h.value.expand(resolve, room)
			if err != nil {
				return nil, fmt.Errorf("header %s: %w", h.name, err)
			}
			value = NewSecret(encodeBasic(text))
		}
		if room -= len(value.Reveal()); room < 0 {
			return nil, ErrHeadersTooLarge
		}
		headers[h.name] = value
	}
	return headers, nil
}

// encodeBasic leaves a value that is encoded already, because base64 has no colon.
func encodeBasic(value string) string {
	scheme, credentials, _ := strings.Cut(strings.Trim(value, " \t"), " ")
	if !strings.EqualFold(scheme, "Basic") || !strings.Contains(credentials, ":") {
		return value
	}
	return scheme + " " + base64.StdEncoding.EncodeToString([]byte(strings.TrimLeft(credentials, " \t")))
}

func (r *requestPattern) matchesAll(methods, paths []string) bool {
	for _, text := range paths {
		path := requestPath{text: text}
		if slices.ContainsFunc(methods, func(method string) bool { return !r.matches(method, &path) }) {
			return false
		}
	}
	return len(methods) > 0 && len(paths) > 0
}

// mayMatch reports whether some server could take a request for one that r matches.
func (r *requestPattern) mayMatch(methods, paths []string) bool {
	listed := func(method string) bool {
		return r.methods == nil || slices.Contains(r.methods, strings.ToUpper(method))
	}
	want, _ := lenientSegments(r.path.text())
	if r.path.rest {
		want = want[:max(0, len(want)-1)]
	}
	return slices.ContainsFunc(methods, listed) && slices.ContainsFunc(paths, func(text string) bool {
		got, sure := lenientSegments(text)
		if r.path.rest {
			got = got[:min(len(got), len(want))]
		}
		return !sure || slices.EqualFunc(want, got, func(want, got string) bool { return want == anySegment || want == got })
	})
}

// lenientSegments reads a path as the most lenient server would. It is not sure of a
// path whose segments may move or split.
func lenientSegments(text string) (segments []string, sure bool) {
	for segment := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '/' }) {
		if _, single := readSegment(segment); !single {
			return nil, false
		}
		decoded, _ := decodeFully([]byte(segment))
		name, _, _ := strings.Cut(string(decoded), ";")
		segments = append(segments, strings.ToLower(strings.TrimRight(name, ". ")))
	}
	return segments, strings.HasPrefix(text, "/")
}

// breadth returns text that sorts by the order that [Policy.RuleFor] describes. It takes nil for every request.
func (r *requestPattern) breadth() string {
	const literal, anyOne, end, rest, everything = "0", "1", "2", "3", "4"
	if r == nil {
		return everything
	}
	var text strings.Builder
	for _, segment := range r.path.segments {
		if segment == anySegment {
			text.WriteString(anyOne)
		} else {
			text.WriteString(literal)
		}
	}
	if r.path.rest {
		text.WriteString(rest)
	} else {
		text.WriteString(end)
	}
	return fmt.Sprintf("%s%02d", text.String(), cmp.Or(len(r.methods), maxMethods+1))
}
