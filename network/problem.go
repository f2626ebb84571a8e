package network

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
)

// Code names a kind of Problem. Codes are stable; later versions may add more.
type Code string

// Codes of the problems that make input invalid.
const (
	CodeMalformed    Code = "malformed_json"  // not one JSON object in UTF-8
	CodeUnknownField Code = "unknown_field"   // misspelled, or in the wrong place
	CodeDuplicate    Code = "duplicate"       // given twice
	CodeWrongType    Code = "wrong_type"      // of another JSON type
	CodeRequired     Code = "required"        // missing
	CodeInvalid      Code = "invalid_value"   // not of the field's form
	CodeLimit        Code = "over_limit"      // too many, or too long
	CodeNameInDeny   Code = "name_in_deny"    // denyOut takes no names
	CodeNeedsDenyAll Code = "needs_deny_all"  // a name is allowed, but not all else denied
	CodeBlocked      Code = "blocked_address" // in an always-denied range; for list entries, only a warning
	CodeUnsupported  Code = "unsupported"     // the Profile does not enforce it
	CodeCreateOnly   Code = "create_only"     // an update tried to change it
	CodeStillAllowed Code = "still_allowed"   // a patch removes an entry that is not listed, and its destination is allowed; also a warning
	CodeAboveCeiling Code = "above_ceiling"   // the operator's ceiling does not allow it
)

// Codes of the problems that [Profile.Warnings] reports.
const (
	CodeNoEffect        Code = "no_effect"        // allowOut with nothing denied, or dnsServers with no name
	CodeLocalName       Code = "local_name"       // a name that can only mean the guest, its host or a private network
	CodeDenyCovered     Code = "deny_covered"     // allowOut covers all of a denyOut entry
	CodeRequestCovered  Code = "request_covered"  // a broader entry allows every request that a request entry was to limit
	CodeRuleUnreachable Code = "rule_unreachable" // a rule for a name that is not allowed
	CodeRuleTooBroad    Code = "rule_too_broad"   // a rule for a whole top-level domain
	CodeNarrowed        Code = "narrowed"         // from Intersect: the result allows less than both configs do
	CodeExpired         Code = "expired"          // from Admit: an entry had already expired, and was dropped
)

// Problem is one thing wrong with some input. It never quotes a secret.
type Problem struct {
	// Field is a path such as "allowOut[2]", or empty for the body as a whole.
	Field string `json:"field,omitzero"`
	Code  Code   `json:"code"`
	// Message names the value and says how to fix it.
	Message string `json:"message"`
}

// String returns "field: message".
func (p Problem) String() string {
	if p.Field == "" {
		return p.Message
	}
	return p.Field + ": " + p.Message
}

// ValidationError is the error for input that a client must fix.
type ValidationError struct {
	// Problems holds the first problems, at most 20.
	Problems []Problem
	// Omitted counts the others.
	Omitted int
}

// Error returns the problems, one on each line.
func (e *ValidationError) Error() string {
	lines := make([]string, 0, len(e.Problems)+1)
	for _, problem := range e.Problems {
		lines = append(lines, problem.String())
	}
	if e.Omitted > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", e.Omitted))
	}
	return strings.Join(lines, "\n")
}

const maxProblems = 20

// report collects problems up to the cap.
type report struct {
	ValidationError
	prefix string // goes before each field path
}

func (r *report) full() bool { return len(r.Problems) == maxProblems }

func (r *report) addf(field string, code Code, format string, args ...any) {
	if r.full() {
		r.Omitted++
		return
	}
	field = strings.Trim(r.prefix+field, ".")
	r.Problems = append(r.Problems, Problem{Field: field, Code: code, Message: fmt.Sprintf(format, args...)})
}

func (r *report) err() error {
	if len(r.Problems) == 0 {
		return nil
	}
	return &ValidationError{Problems: r.Problems, Omitted: r.Omitted}
}

func indexed(field string, i int) string { return field + "[" + strconv.Itoa(i) + "]" }

func keyed(field, key string) string { return field + "[" + shown(key) + "]" }

// shown quotes an entry for a message.
func shown(entry string) string { return quote.Short(withoutCredentials(entry)) }

// withoutCredentials drops the parts of a pasted URL that may hold a secret.
func withoutCredentials(entry string) string {
	scheme, rest := "", entry
	if i := strings.Index(entry, "://"); i >= 0 && !strings.ContainsAny(entry[:i], ":@") {
		scheme, rest = entry[:i+3], entry[i+3:]
	}
	query := strings.IndexAny(rest, "?#")
	if at := strings.LastIndexByte(rest, '@'); at > 0 && !isScopedPath(rest[:at]) {
		if query >= 0 && query < at { // either a password or a query: show neither
			return scheme + "..."
		}
		scheme, rest, query = scheme+"...@", rest[at+1:], query-at-1
	}
	if query >= 0 {
		rest = rest[:query+1] + "..."
	}
	return scheme + rest
}

// isScopedPath reports whether the "@" after text starts a path segment, as in "/@scope".
func isScopedPath(text string) bool {
	return strings.HasSuffix(text, "/") && !strings.ContainsAny(text, ":@")
}
