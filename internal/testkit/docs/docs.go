// Package docs gives tests the snippets of the README and the manual.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Root returns the top folder of the repository.
func Root() string { return root }

// A test starts in its package's folder. The source's own path is lost under -trimpath.
var root = func() string {
	folder, _ := os.Getwd()
	for ; folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		if _, err := os.Stat(filepath.Join(folder, ".golangci.yml")); err == nil {
			break
		}
	}
	return folder
}()

// Snippet is a fenced block.
type Snippet struct{ Language, Text string }

var fenced = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// Read returns a file's text, by its path from the Root.
func Read(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(), path))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// Snippets returns those of a page, by its path from the Root.
func Snippets(t testing.TB, page string) []Snippet {
	t.Helper()
	var snippets []Snippet
	for _, match := range fenced.FindAllStringSubmatch(Read(t, page), -1) {
		snippets = append(snippets, Snippet{Language: match[1], Text: match[2]})
	}
	return snippets
}

// Find returns the first snippet of a page that holds some words. Write both as
// plain literals: that is how package project knows that a test has the snippet.
func Find(t testing.TB, page, words string) string {
	t.Helper()
	for _, snippet := range Snippets(t, page) {
		if strings.Contains(snippet.Text, words) {
			return snippet.Text
		}
	}
	t.Fatalf("%s has no snippet with %q", page, words)
	return ""
}
