package jsonscan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	punctuation = `{}[],:"`
	curlyQuotes = "“”„‘’"

	curlyQuoteCause = `found a curly quote; use straight double quotes (")`
	markdownCause   = "found a Markdown code fence; send only the JSON inside it"
)

var (
	markdownFence = regexp.MustCompile("(?m)^[ \t]*(```|~~~)")
	// yamlStart matches a document marker, a list item or an unquoted key, after any comments.
	yamlStart = regexp.MustCompile(`^(\s|#.*\n)*(---|%YAML|-|[A-Za-z_][\w.-]*:)(\s|\[|\{|$)`)
)

// syntaxError describes text that is valid UTF-8 and invalid JSON.
func syntaxError(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	err := decoder.Decode(new(json.RawMessage))
	summary, offset, cause := "malformed JSON", 0, ""
	var syntax *json.SyntaxError
	switch {
	case err == nil:
		offset = len(text) - len(bytes.TrimLeft(text[decoder.InputOffset():], space))
		summary, cause = "text after the JSON value", trailingTextCause(text[offset:])
	case errors.As(err, &syntax) && strings.Contains(err.Error(), "max depth"):
		offset, cause = int(syntax.Offset)-1, "exceeded max depth; nest fewer arrays and objects"
	case errors.As(err, &syntax):
		offset = max(0, int(syntax.Offset)-1)
		cause = syntaxCause(text[:offset], text[offset:])
	default:
		offset = len(bytes.TrimRight(text, space))
		cause = "the text ends too soon; close every string, array and object"
		if last, open := lastString(text); open && bytes.ContainsAny(last, curlyQuotes) {
			cause = curlyQuoteCause
		}
	}
	switch isJSON := bytes.TrimLeft(text, space)[0] == '{'; {
	case !isJSON && markdownFence.Match(text):
		cause = markdownCause
	case yamlStart.Match(text):
		cause = "the text looks like YAML; convert it to JSON"
	}
	return fmt.Errorf("%s at %s: %s", summary, position(text, offset), cause)
}

func trailingTextCause(rest []byte) string {
	if rest[0] == ',' {
		return "found a trailing comma; remove it"
	}
	if cause := characterCause(rest); cause != "" {
		return cause
	}
	return "send one object"
}

// syntaxCause explains why the first character of rest cannot follow before.
func syntaxCause(before, rest []byte) string {
	last, open := lastString(before)
	switch {
	case open && rest[0] >= ' ':
		return `a string has an invalid escape; write a backslash as \\`
	case open && bytes.ContainsAny(last, curlyQuotes):
		return curlyQuoteCause
	case open:
		return `a string contains a line break or control character; close the string, or write an escape such as \n`
	}
	if cause := characterCause(rest); cause != "" {
		return cause
	}
	var previous byte
	if trimmed := bytes.TrimRight(before, space); len(trimmed) > 0 {
		previous = trimmed[len(trimmed)-1]
	}
	switch next := rest[0]; {
	case previous == ',' && (next == ']' || next == '}'):
		return "found a trailing comma before this bracket; remove the comma"
	case next == ',' && isOneOf(previous, ",[{"):
		return "found an extra comma; remove it"
	case previous == '"' && bytes.ContainsAny(last, curlyQuotes):
		return curlyQuoteCause
	case isOneOf(next, `"{[`) && previous == '"':
		return "a colon or comma is missing before this value; add it"
	case isOneOf(next, `"{[`) && !isOneOf(previous, "{[,:"):
		return "a comma is missing before this value; add it"
	case isOneOf(next, punctuation):
		return fmt.Sprintf("invalid character %q; check the brackets, colons and commas before it", next)
	case startsWith(rest, "True", "False", "None"):
		return "found a Python constant; write true, false or null"
	}
	return "found text that is not a JSON value; put keys and strings in double quotes"
}

// characterCause recognizes the characters that are never valid outside a string.
func characterCause(rest []byte) string {
	switch r, _ := utf8.DecodeRune(rest); {
	case startsWith(rest, "//", "/*", "#"):
		return "found a comment, which JSON does not allow; remove it"
	case startsWith(rest, "`", "~~~"):
		return markdownCause
	case r == '\'':
		return `found a single quote; use double quotes (")`
	case strings.ContainsRune(curlyQuotes, r):
		return curlyQuoteCause
	case r > unicode.MaxASCII && unicode.In(r, unicode.Z, unicode.Cf):
		return fmt.Sprintf("found the invisible character %U; remove it", r)
	}
	return ""
}

// lastString returns the content of the last string in text, and whether that
// string is still open at the end of text.
func lastString(text []byte) (content []byte, open bool) {
	start := 0
	for i := 0; i < len(text); i++ {
		switch {
		case open && text[i] == '\\':
			i++
		case open && text[i] == '"':
			content, open = text[start:i], false
		case text[i] == '"':
			start, open = i+1, true
		}
	}
	if open {
		return text[start:], true
	}
	return content, false
}

func isOneOf(c byte, set string) bool { return strings.IndexByte(set, c) >= 0 }

func startsWith(text []byte, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if bytes.HasPrefix(text, []byte(prefix)) {
			return true
		}
	}
	return false
}

func position(text []byte, offset int) string {
	before := text[:max(0, min(offset, len(text)))]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", 1+bytes.Count(before, []byte{'\n'}), 1+utf8.RuneCount(line))
}
