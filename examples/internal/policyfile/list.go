package policyfile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/network"
)

var (
	listComment = regexp.MustCompile(`(^|\s)#.*`)
	// notAnEntry matches a line of JSON, YAML or Markdown, whose reader has better messages.
	notAnEntry = regexp.MustCompile("^([{}]|\\[\\s*($|[\"{\\[\\]])|//|/\\*|```|~~~|---|null$|\"?[A-Za-z_][\\w.-]*\"?:($|[\\s\\[{]))")
)

// List is a file with one entry of allowOut on each line, and "#" comments.
type List struct {
	entries []string
	lines   []int // of each entry
}

// parseList reports false for text of any other format, and for no text.
func parseList(body []byte) (list List, ok bool) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(jsonscan.TrimBOM(body)))
	for i, line := range strings.Split(text, "\n") {
		switch line = strings.TrimSpace(listComment.ReplaceAllString(line, "")); {
		case notAnEntry.MatchString(line):
			return list, false
		case line != "":
			list.entries, list.lines = append(list.entries, line), append(list.lines, i+1)
		}
	}
	return list, strings.TrimSpace(text) != ""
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
		if _, err := fmt.Sscanf(problem.Field, "allowOut[%d]", &index); err == nil {
			problems[i].Field = fmt.Sprint("line ", l.lines[index])
		}
	}
}
