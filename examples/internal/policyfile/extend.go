package policyfile

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/network"
)

// Extend returns the text of a valid file, in its own format, with more entries
// allowed and everything else denied. The zero File gives the body of an update.
func (f File) Extend(entries []string) ([]byte, error) {
	if f.Format == List {
		return extendList(f.text, entries), nil
	}
	value, _ := jsonscan.Parse(f.text) // none in a new file
	root := objectOf(value)
	extend := func(lists object) object {
		lists = lists.withEntries("allowOut", entries...)
		if bytes.Contains(lists.get("denyOut"), quoted(network.AllTraffic)) {
			return lists
		}
		return lists.withEntries("denyOut", network.AllTraffic)
	}
	switch {
	case root.get(effectiveField) != nil:
		root = root.with(effectiveField, extend(objectOf(root.get(effectiveField))).encode())
	case formatOf(root) != Update:
		root = root.with("network", extend(objectOf(root.get("network"))).encode())
	default:
		root = extend(root)
	}
	var indented bytes.Buffer
	err := json.Indent(&indented, root.encode(), "", "  ")
	return append(indented.Bytes(), '\n'), err
}

func (o object) withEntries(key string, entries ...string) object {
	var all [][]byte
	if list := o.get(key); list != nil {
		for _, entry := range list.Elements() {
			all = append(all, entry)
		}
	}
	for _, entry := range entries {
		all = append(all, quoted(entry))
	}
	return o.with(key, slices.Concat([]byte("["), bytes.Join(all, []byte(",")), []byte("]")))
}

func extendList(text []byte, entries []string) []byte {
	newline := "\n"
	if bytes.Contains(text, []byte("\r\n")) {
		newline = "\r\n"
	}
	text = slices.Clone(text)
	if !bytes.HasSuffix(text, []byte("\n")) {
		text = append(text, newline...)
	}
	if l, _ := parseList(slices.Concat(text, []byte("example.com"))); l.headings != nil {
		text = append(text, "# These are allowed."+newline...) // or they would follow a comment such as "# Blocked"
	}
	for _, entry := range entries {
		if isWord(entry) {
			entry += "."
		}
		text = append(text, entry+newline...)
	}
	return text
}
