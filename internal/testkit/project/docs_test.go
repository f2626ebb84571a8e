package project

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/docs"
	"github.com/e2bnet/e2bnet/network"
)

// files returns the paths that match a pattern.
func files(t *testing.T, pattern string) (paths []string) {
	matches := regexp.MustCompile(pattern).MatchString
	require.NoError(t, fs.WalkDir(os.DirFS(docs.Root()), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.Name() == ".git" || entry.Name() == "node_modules") && entry.IsDir() {
			return fs.SkipDir
		} else if err == nil && !entry.IsDir() && matches(path) {
			paths = append(paths, path)
		}
		return err
	}))
	require.NotEmpty(t, paths, pattern)
	return paths
}

func readAll(t *testing.T, pattern string) string {
	var all strings.Builder
	for _, path := range files(t, pattern) {
		all.WriteString(docs.Read(t, path))
	}
	return all.String()
}

func withoutLayout(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestEverySnippetCompilesOrRuns(t *testing.T) {
	source, scripts := readAll(t, `\.go$`), readAll(t, `^\.ci/\w+$`)
	compiled := withoutLayout(source)
	tested := map[string]bool{}
	for _, call := range regexp.MustCompile(`docs\.Find\(t, "([\w./-]+)", "([^"]+)"\)`).FindAllStringSubmatch(source, -1) {
		tested[docs.Find(t, call[1], call[2])] = true
	}
	for _, page := range files(t, `\.md$`) {
		for _, snippet := range docs.Snippets(t, page) {
			switch {
			case snippet.Language == "text", tested[snippet.Text]:
			case page == "README.md" && strings.HasPrefix(snippet.Text, "package main"): // .ci/newcomer runs it
			case snippet.Language == "go":
				assert.True(t, strings.Contains(compiled, withoutLayout(snippet.Text)), "%s: no Go file has\n%s", page, snippet.Text)
			default:
				assert.True(t, strings.Contains(scripts, strings.TrimSpace(snippet.Text)), "%s: no test or CI script runs\n%s", page, snippet.Text)
			}
		}
	}
}

func TestTheRecipesAreValidAndDrawNoWarning(t *testing.T) {
	profile := network.E2B()
	profile.Features |= network.FeaturePorts | network.FeatureNamePorts | network.FeatureRequests | network.FeaturePresets
	for _, recipe := range []string{
		docs.Find(t, "docs/policy.md", "e2b.secrets"),
		docs.Find(t, "docs/policy.md", "allow_internet_access"),
		docs.Find(t, "docs/policy.md", "@pypi"),
	} {
		update, err := profile.ParseUpdate([]byte(recipe))
		require.NoError(t, err)
		config, err := network.Config{}.Replace(update)
		require.NoError(t, err)
		assert.Empty(t, profile.Warnings(config))
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	anchors := func(page string) (found []string) {
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(docs.Read(t, page), -1) {
			found = append(found, strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
		}
		return found
	}
	for _, page := range files(t, `\.md$`) {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(docs.Read(t, page), -1) {
			target := page
			if link[1] != "" {
				target = path.Join(path.Dir(page), link[1])
			}
			_, err := fs.Stat(os.DirFS(docs.Root()), target)
			if assert.NoError(t, err, page) && link[2] != "" {
				assert.True(t, slices.Contains(anchors(target), link[2]), "%s: %s has no heading %s", page, target, link[2])
			}
		}
	}
}
