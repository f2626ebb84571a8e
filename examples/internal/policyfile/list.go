package policyfile

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

const byteOrderMark = "\ufeff"

var (
	listComment = regexp.MustCompile(`(^|[\s\p{Zs}])#.*`)
	// otherStart matches the first line of JSON or YAML, whose reader has better messages.
	otherStart = regexp.MustCompile(`^(\[\s*($|["{\[\]])|//|/\*|---|null$|"?[A-Za-z_][\w.-]*"?:($|[\s\[{]))`)
	// pastedJSON matches the start of an object or a Markdown fence, which may follow some prose.
	pastedJSON = regexp.MustCompile("^([{}]|```|~~~)")
	// word matches a line such as "deny" or "[blocked]", in any language.
	word = regexp.MustCompile(`^[\[=*_ -]*\pL[\pL\pN_-]*[\]=*_: -]*$`)
	// denyComment matches a comment that only announces what to deny, such as "## Blocked hosts".
	denyComment = regexp.MustCompile(`(?i)^#[#\[=*\s-]*(deny(out)?|denied|block(ed)?|black|disallow(ed)?|forbidden|(do not|not|never) allow(ed)?)` +
		`[ _-]?(list|hosts|domains|names|sites|addresses|ips)?[\]#=*:\s-]*$`)
)

// list is a file with one entry of allowOut on each line, and "#" comments.
type list struct {
	entries  []string
	lines    []int // of each entry
	headings []network.Problem
}

// parseList reports false for text of any other format, and for no text.
func parseList(body []byte) (l list, ok bool) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(body))
	var pending []network.Problem // a comment is a heading only if entries follow it
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(strings.TrimPrefix(line, byteOrderMark)) // on any line, since files are concatenated
		switch entry := strings.TrimSpace(listComment.ReplaceAllString(line, "")); {
		case pastedJSON.MatchString(entry), l.entries == nil && otherStart.MatchString(entry):
			return l, false
		case isWord(entry):
			l.headings = append(l.headings, heading(i+1, entry, "; a host's name needs a dot, which may come last"))
		case entry != "":
			l.entries, l.lines = append(l.entries, entry), append(l.lines, i+1)
			l.headings, pending = append(l.headings, pending...), nil
		case denyComment.MatchString(line):
			pending = []network.Problem{heading(i+1, line, "")}
		case line != "" && pending != nil && strings.Contains(line, "."):
			pending = nil // what it announces is commented out
		}
	}
	return l, l.entries != nil || l.headings != nil || strings.Contains(text, "#")
}

// isWord reports whether a line, though it may be a valid name, is more likely a heading.
func isWord(line string) bool {
	return len(line) < 64 && word.MatchString(line) && line != "localhost" && !strings.Contains(line, "::")
}

func heading(line int, text, more string) network.Problem {
	return network.Problem{Field: fmt.Sprint("line ", line), Code: network.CodeInvalid, Message: quote.Short(text) +
		" looks like a heading, but a list allows every line and denies all else; remove it, and any lines that you mean to deny" + more}
}

// config allows the entries, and denies everything else.
func (l list) config(profile network.Profile) (network.Config, error) {
	config := network.Config{Egress: network.Egress{AllowOut: l.entries, DenyOut: []string{network.AllTraffic}}}
	if l.headings != nil {
		const shown = 20
		return config, &network.ValidationError{Problems: l.headings[:min(len(l.headings), shown)], Omitted: max(len(l.headings)-shown, 0)}
	}
	return admit(config, profile)
}
