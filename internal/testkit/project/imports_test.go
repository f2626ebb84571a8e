package project

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/internal/testkit/docs"
)

const module = "github.com/e2bnet/e2bnet/"

// list returns a list-valued field of each package, without this module's prefix.
func list(t *testing.T, field string) map[string][]string {
	command := exec.Command("go", "list", "-buildvcs=false", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "./...")
	command.Dir = docs.Root()
	output, err := command.Output()
	require.NoError(t, err)
	packages := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(output), module, "./")) {
		fields := strings.Fields(line)
		packages[fields[0]] = fields[1:]
	}
	return packages
}

func isPublic(path string) bool {
	return strings.HasPrefix(path, "./") && !strings.Contains(path, "/internal/") && !strings.HasPrefix(path, "./examples/")
}

func TestImportsPointOneWay(t *testing.T) {
	want := map[string][]string{
		"./network":             {},
		"./apikey":              {},
		"./sandbox":             {"./network"},
		"./e2bhttp":             {"./apikey", "./network", "./network/connlog", "./sandbox", "./sandbox/secret"},
		"./network/connlog":     {"./network"},
		"./network/egress":      {"./network", "./network/connlog"},
		"./network/ingress":     {"./network"},
		"./network/kubepolicy":  {"./network"},
		"./network/nftables":    {"./network", "./network/connlog"},
		"./network/node":        {"./network", "./network/connlog", "./network/egress", "./network/nftables"},
		"./apikey/apikeytest":   {"./apikey"},
		"./apikey/pgstore":      {"./apikey"},
		"./sandbox/pgstore":     {"./network", "./sandbox"},
		"./sandbox/sandboxtest": {"./network", "./sandbox"},
		"./sandbox/secret":      {"./network", "./sandbox"},
		"./e2bhttp/e2bclient":   {"./apikey", "./network", "./network/connlog", "./sandbox", "./sandbox/secret"},
		"./e2bhttp/e2bhttptest": {"./apikey", "./e2bhttp", "./e2bhttp/e2bclient", "./network", "./network/connlog", "./sandbox", "./sandbox/secret"},

		"./sandbox/secret/pgstore":    {"./network", "./sandbox", "./sandbox/secret"},
		"./sandbox/secret/secrettest": {"./network", "./sandbox", "./sandbox/secret"},
	}
	for path, dependencies := range list(t, "Deps") {
		if !isPublic(path) {
			continue
		}
		require.Contains(t, want, path)
		for _, dependency := range dependencies {
			assert.False(t, isPublic(dependency) && !slices.Contains(want[path], dependency), "%s depends on %s", path, dependency)
			assert.NotRegexp(t, `testify|goleak|go-cmp|^\./examples`, dependency, path)
			if !strings.HasPrefix(path, "./network/") {
				assert.NotRegexp(t, `google/nftables|mdlayher/`, dependency, "%s is not an enforcer", path)
			}
		}
		delete(want, path)
	}
	assert.Empty(t, want)
}

func TestTheModuleStaysLight(t *testing.T) {
	goMod := docs.Read(t, "go.mod")
	assert.Contains(t, goMod, "\ngo 1.25.0\n")
	assert.NotRegexp(t, `(?m)^(replace|toolchain|tool)\b`, goMod)
	var direct []string
	for _, match := range regexp.MustCompile(`(?m)^(?:\t|require )(\S+) v\S+$`).FindAllStringSubmatch(goMod, -1) {
		if !strings.HasPrefix(match[1], "golang.org/x/") {
			direct = append(direct, match[1])
		}
	}
	require.NotEmpty(t, direct)
	assert.Subset(t, []string{
		"github.com/go-playground/validator/v10", "github.com/google/nftables", "github.com/mdlayher/netlink", "go4.org/netipx",
		"github.com/google/go-cmp", "github.com/stretchr/testify", "go.uber.org/goleak", "pgregory.net/rapid",
	}, direct)
	for path, files := range list(t, "CgoFiles") {
		assert.Empty(t, files, path)
	}
}
