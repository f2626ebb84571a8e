package network

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
)

// builtInPresets come from vendors' own lists of hosts, and from public allow lists.
var builtInPresets = map[string][]string{
	"conda":  {"conda.anaconda.org", "repo.anaconda.com", "conda.binstar.org", "repo.continuum.io"},
	"crates": {"crates.io", "index.crates.io", "static.crates.io"},
	"debian": {"deb.debian.org", "security.debian.org", "ftp.debian.org", "cdn-fastly.deb.debian.org", "debian.map.fastlydns.net"},
	"github": {
		"github.com", "api.github.com", "codeload.github.com",
		"raw.githubusercontent.com", "objects.githubusercontent.com", "release-assets.githubusercontent.com",
		"objects-origin.githubusercontent.com", "github-releases.githubusercontent.com",
		"lfs.github.com", "github-cloud.githubusercontent.com", "github-cloud.s3.amazonaws.com", "media.githubusercontent.com",
	},
	// Not storage.googleapis.com, where the proxy redirects some downloads: it serves anyone's bucket.
	"go":          {"proxy.golang.org", "sum.golang.org"},
	"huggingface": {"huggingface.co", "*.huggingface.co", "hf.co", "*.hf.co"},
	"maven":       {"repo.maven.apache.org", "repo1.maven.org"},
	"npm":         {"registry.npmjs.org", "registry.npmjs.com", "registry.yarnpkg.com"},
	"pypi":        {"pypi.org", "files.pythonhosted.org"},
	"rubygems":    {"rubygems.org", "index.rubygems.org", "api.rubygems.org", "bundler.rubygems.org"},
	"ubuntu":      {"archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com", "azure.archive.ubuntu.com"},
}

// presetMirrors join their preset where the platform has wildcards. The preset works without them.
var presetMirrors = map[string][]string{"ubuntu": {"*.archive.ubuntu.com", "*.ports.ubuntu.com"}}

func presetName(text string) string { return strings.ToLower(strings.TrimPrefix(text, "@")) }

// preset returns the entries of a preset, or nil.
func (p Profile) preset(name string) []string {
	for key, entries := range p.Presets {
		if presetName(key) == name {
			return entries
		}
	}
	if mirrors := presetMirrors[name]; mirrors != nil && p.has(FeatureWildcards) {
		return slices.Concat(builtInPresets[name], mirrors)
	}
	return builtInPresets[name]
}

// members returns the entries that e stands for.
func (p Profile) members(e entry) (entries []entry) {
	if e.preset == "" {
		return []entry{e}
	}
	for _, text := range p.preset(e.preset) {
		e, _ := parseEntry(text) // checkPresets has checked it
		entries = append(entries, e)
	}
	return entries
}

// checkPresets finds the operator's mistakes, which no tenant could fix.
func (p Profile) checkPresets() error {
	keys := map[string]string{}
	for key, entries := range p.Presets {
		name := presetName(key)
		switch other, isTwin := keys[name]; {
		case !p.has(FeaturePresets):
			return fmt.Errorf("network: Profile.Presets has %q, but presets are off; add FeaturePresets to Profile.Features", key)
		case !isPattern(name):
			return fmt.Errorf(`network: Profile.Presets has %q, which no entry can name; write a word such as "pypi"`, key)
		case isTwin:
			return fmt.Errorf("network: Profile.Presets has %q and %q, which are the same name; keep one", min(key, other), max(key, other))
		}
		keys[name] = key
		for _, text := range entries {
			if e, err := parseEntry(text); err != nil || e.preset != "" || e.expires() {
				return fmt.Errorf("network: Profile.Presets[%q] has %s; give entries of allowOut, with no preset or expiry", key, shown(text))
			}
		}
	}
	return nil
}

// checkPreset checks that a preset exists, and that the platform enforces all of it.
func (p Profile) checkPreset(name string) refusal {
	entries := p.preset(name)
	if len(entries) == 0 {
		return refuse(CodeInvalid, "is not a preset here; "+p.presetAdvice(name))
	}
	for _, text := range entries {
		if _, refused := p.readEntry(text, allowList); refused.code != "" {
			return refuse(CodeUnsupported, "is a preset with an entry that "+refused.cause.Error())
		}
	}
	return refusal{}
}

func (p Profile) presetAdvice(unknown string) string {
	names := slices.Collect(maps.Keys(builtInPresets))
	for key := range p.Presets {
		names = appendNew(names, presetName(key))
	}
	names = slices.DeleteFunc(names, func(name string) bool { return len(p.preset(name)) == 0 })
	slices.Sort(names)
	advice := "the presets are @" + strings.Join(names, ", @")
	if meant := jsonscan.Nearest(unknown, names); meant != "" {
		advice += "; did you mean @" + meant + "?"
	}
	return advice
}
