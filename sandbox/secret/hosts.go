package secret

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/e2bnet/e2bnet/internal/hostlist"
)

// resemblesHostsKey catches a metadata entry that was meant to bind a secret, and would not.
func resemblesHostsKey(key, value string) bool {
	key = strings.ToLower(strings.TrimSpace(key))
	letters := strings.Join(strings.FieldsFunc(key, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }), "")
	if strings.HasPrefix(key, "e2bnet.") || hostsKeyLike.MatchString(letters) {
		return true
	}
	// These words have other uses, so the value must look like a list of servers too.
	_, err := hostlist.ParseStored(value)
	return err == nil && strings.Contains(value, ".") && (serversKeyLike.MatchString(letters) || strings.HasPrefix(letters, "e2b"))
}

// Both match a key in lower case, with no punctuation.
var (
	hostsKeyLike   = regexp.MustCompile(`^(x?[e2b]{3}[net]{0,4}(allow(ed)?)?(host|domain).*|hosts|(allow(ed)?|bound)(host|domain)s?)$`)
	serversKeyLike = regexp.MustCompile(`^(host|domains?|hostnames|allowout|.*hosts)$`)
)
