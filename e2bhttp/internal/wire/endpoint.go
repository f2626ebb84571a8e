package wire

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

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
