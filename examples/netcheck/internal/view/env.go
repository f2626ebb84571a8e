package view

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/network/egress"
)

// npm prefers its own settings, in variables or in .npmrc, to the usual ones.
var (
	proxyVariables   = []string{"https_proxy", "http_proxy", "all_proxy", "npm_config_https_proxy", "npm_config_proxy"}
	noProxyVariables = []string{"no_proxy", "npm_config_noproxy"}
)

// Proxy returns the proxy that the machine's programs use, if any. It reads every variable
// that the command loses, so that no traffic goes around a proxy unnoticed.
func Proxy() (egress.HTTPProxy, error) {
	// Where a proxy is the only way out, nothing else can resolve names.
	proxy := egress.HTTPProxy{NoProxy: cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy")), ResolvesNames: true}
	for _, lower := range proxyVariables {
		for _, name := range []string{strings.ToUpper(lower), lower} {
			url := os.Getenv(name)
			if url == "" || url == "false" || url == "null" { // npm's words for none
				continue
			}
			proxy.URL = network.NewSecret(url)
			if _, err := egress.New(egress.Options{HTTPProxy: proxy}); err != nil {
				return proxy, fmt.Errorf("%s is not the URL of an HTTP proxy; write one such as http://user:password@proxy.example.com:3128, or unset it", name)
			}
			return proxy, nil
		}
	}
	return proxy, nil
}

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
