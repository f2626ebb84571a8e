package policyfile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/e2bnet/e2bnet/network"
)

const byteOrderMark = "\ufeff"

var (
	listComment = regexp.MustCompile(`(^|[\s\p{Zs}])#.*`)
	// otherStart matches the first line of JSON or YAML, whose reader has better messages.
	otherStart = regexp.MustCompile(`^(\[\s*($|["{\[\]])|//|/\*|---|null$|"?[A-Za-z_][\w.-]*"?:($|[\s\[{]))`)
	// pastedJSON matches the start of an object or a Markdown fence, which may follow some prose.
	pastedJSON = regexp.MustCompile("^([{}]|```|~~~)")
)

// List is a file with one entry of allowOut on each line, and "#" comments.
type List struct {
	entries []string
	lines   []int // of each entry
}

// parseList reports false for text of any other format, and for no text.
func parseList(body []byte) (list List, ok bool) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(body))
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimPrefix(line, byteOrderMark) // on any line, since files are concatenated
		switch line = strings.TrimSpace(listComment.ReplaceAllString(line, "")); {
		case pastedJSON.MatchString(line), list.entries == nil && otherStart.MatchString(line):
			return list, false
		case line != "":
			list.entries, list.lines = append(list.entries, line), append(list.lines, i+1)
		}
	}
	return list, list.entries != nil || strings.Contains(text, "#")
}

// config allows the entries, and denies everything else.
func (l List) config(profile network.Profile) (network.Config, error) {
	config := network.Config{Egress: network.Egress{AllowOut: l.entries, DenyOut: []string{network.AllTraffic}}}
	err := profile.Validate(config)
	var invalid *network.ValidationError
	if errors.As(err, &invalid) {
		l.NameLines(invalid.Problems)
	}
	return config, err
}

// NameLines replaces fields such as "allowOut[2]" with the lines that they stand on.
func (l List) NameLines(problems []network.Problem) {
	for i, problem := range problems {
		var index int
		if _, err := fmt.Sscanf(problem.Field, "allowOut[%d]", &index); err == nil && index < len(l.lines) {
			problems[i].Field = fmt.Sprint("line ", l.lines[index])
		}
	}
}
