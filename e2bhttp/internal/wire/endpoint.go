package wire

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/e2bnet/e2bnet/internal/quote"
)

// ParseBaseURL returns an API's URL with its path prefix and no trailing slash.
func ParseBaseURL(text string) (string, error) {
	const fix = `write one such as "https://api.example.com" or "http://127.0.0.1:3000/prefix"`
	text = strings.TrimSpace(text)
	u, err := url.Parse(text)
	switch {
	case text == "":
		return "", errors.New("is empty; " + fix)
	case strings.ContainsAny(text, "@?#"): // not quoted: it may hold a password
		return "", errors.New("has a user, a query or a fragment; " + fix)
	case err != nil, u.Scheme != "http" && u.Scheme != "https", u.Hostname() == "":
		return "", fmt.Errorf("%s is not an http or https URL; %s", quote.Short(text), fix)
	}
	return strings.TrimRight(u.String(), "/"), nil
}

// ParseAPIKey trims the space around an API key. Its errors never quote the key.
func ParseAPIKey(text string) (string, error) {
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return "", errors.New("is empty; give an API key")
	case strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\'' }):
		return "", errors.New("has a space, a quote or a character outside ASCII; give the key alone")
	}
	return text, nil
}

// ParseDomain trims a domain, which may have a port. It may be empty.
func ParseDomain(text string) (string, error) {
	text = strings.TrimSpace(text)
	if u, err := url.Parse("https://" + text); err != nil || u.Host != text || strings.Contains(text, "*") {
		afterPassword := text[strings.LastIndexByte(text, '@')+1:]
		return "", fmt.Errorf(`%s is not a domain; write one such as "example.com"`, quote.Short(afterPassword))
	}
	return text, nil
}

// DomainOf returns the domain of the sandboxes of an API at host, which may have a
// port. E2B's SDKs call the API at "api." and the domain.
func DomainOf(host string) string {
	domain, found := strings.CutPrefix(strings.ToLower(host), "api.")
	if !found {
		return cmp.Or(domain, "localhost")
	}
	// Anyone can register a name under "com" or "co.uk", and would get the tokens.
	name, _, _ := strings.Cut(domain, ":")
	name = strings.TrimSuffix(name, ".")
	if suffix, icann := publicsuffix.PublicSuffix(name); name == "" || icann && suffix == name {
		return "api." + domain
	}
	return domain
}
