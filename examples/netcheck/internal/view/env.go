package view

import (
	"slices"
	"strings"
)

// npm prefers its own settings, in variables or in .npmrc, to the usual ones.
var (
	proxyVariables   = []string{"http_proxy", "https_proxy", "all_proxy", "npm_config_proxy", "npm_config_https_proxy"}
	noProxyVariables = []string{"no_proxy", "npm_config_noproxy"}
)

// WithProxy replaces the proxy variables of env, in every spelling.
func WithProxy(env []string, url string) []string {
	env = set(env, proxyVariables, url)
	env = set(env, noProxyVariables, "localhost,127.0.0.1,::1") // the command's own servers
	return set(env, []string{"node_use_env_proxy"}, "1")
}

// WithoutProxy has programs connect directly, since the gateway uses the proxy for them.
func WithoutProxy(env []string) []string {
	direct := unset(env, proxyVariables)
	if len(direct) == len(env) {
		return env
	}
	return set(direct, noProxyVariables, "*") // the same proxy is often in git's or pip's own settings
}

func set(env, names []string, value string) []string {
	env = unset(env, names)
	for _, name := range names {
		env = append(env, name+"="+value, strings.ToUpper(name)+"="+value)
	}
	return env
}

func unset(env, names []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(names, strings.ToLower(name))
	})
}

// Override returns env with other values for some variables, which replace every spelling.
func Override(env, variables []string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.ContainsFunc(variables, func(other string) bool { return strings.HasPrefix(strings.ToLower(other), strings.ToLower(name)+"=") })
	})
	return append(env, variables...)
}
