package network

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Update is the body of PUT /sandboxes/{id}/network. It replaces all the egress
// settings, so the zero value clears the lists, a deny-all too. Read one from a client
// with [Profile.ParseUpdate]: encoding/json would drop a misspelled field.
type Update struct {
	Egress
	// AllowInternetAccess, once it is false, stays so until an update says true.
	AllowInternetAccess *bool `json:"allow_internet_access,omitzero"`
	// Ingress cannot change. It holds the fields that a client copied from a GET,
	// for Replace to check. In an Update of your own, leave it empty.
	Ingress
	// Patch, if set, makes this the body of PATCH: it changes what Patch names, and
	// keeps the rest. The fields above must then be empty. See [Profile.ParsePatch].
	Patch *Patch `json:"patch,omitzero" request:"-"`
	// ImpliesDenyAll carries Profile.NamesImplyDenyAll from ParseUpdate to [Config.Replace].
	ImpliesDenyAll bool `json:"-" request:"-"`
}

// Replace returns c with the egress settings of u in place of its own. The result
// shares no memory with either. It keeps two things that u omits: allow_internet_access
// if that is false, and the password of a proxy whose address, username and tls are the same.
//
// It returns a [*ValidationError] if u changes a create-only field, or would leave the
// sandbox open without saying so. [Profile.ParseUpdate] validates the rest. For a
// ceiling, a Patch or an entry that expires, use [Profile.Admit], which checks more.
func (c Config) Replace(u Update) (Config, error) {
	next, _, err := c.apply(u)
	if err == nil {
		err = c.checkOpening(u, next, &report{})
	}
	if err != nil {
		return Config{}, err
	}
	return next, nil
}

// apply also returns the entries that a patch removes from allowOut.
func (c Config) apply(u Update) (Config, []removal, error) {
	if u.Patch != nil && !u.isEmpty() {
		return Config{}, nil, errors.New("network: an Update has a Patch and other fields; set one or the other")
	} else if u.Patch != nil {
		return u.Patch.apply(c, u.ImpliesDenyAll)
	}
	if err := c.Ingress.checkUnchanged(u.Ingress); err != nil {
		return Config{}, nil, err
	}
	next := Config{AllowInternetAccess: u.AllowInternetAccess, Egress: u.Egress, Ingress: c.Ingress}
	if u.AllowInternetAccess == nil && c.internetOff() {
		next.AllowInternetAccess = c.AllowInternetAccess
	}
	next = next.Clone()
	keepRestricted(c.Egress.Rules, next.Egress.Rules)
	// GET never shows the password, so a client that sends a GET back does not have it.
	if was, is := c.Egress.Proxy, next.Egress.Proxy; was != nil && is != nil && is.Password.IsZero() && is.sameLogin(was) {
		is.Password = was.Password
	}
	return next, nil, nil
}

func (i Ingress) checkUnchanged(update Ingress) error {
	var problems report
	changed := func(field string, was string) {
		problems.addf(field, CodeCreateOnly, "is %s and cannot change after create; leave it out, or create a new sandbox", was)
	}
	if update.AllowPublicTraffic != nil && update.Private() != i.Private() {
		changed("allowPublicTraffic", fmt.Sprint(!i.Private()))
	}
	if update.MaskRequestHost != "" && update.MaskRequestHost != i.MaskRequestHost {
		changed("maskRequestHost", fmt.Sprintf("%q", i.MaskRequestHost))
	}
	if len(update.HTTPSPorts) > 0 && !slices.Equal(sorted(update.HTTPSPorts), sorted(i.HTTPSPorts)) {
		changed("httpsPorts", fmt.Sprint(i.HTTPSPorts))
	}
	return problems.err()
}

func sorted(ports []int) []int { return slices.Sorted(slices.Values(ports)) }

// sameLogin reports whether a password would go to the same server, in the same way.
func (p *Proxy) sameLogin(other *Proxy) bool {
	tls := func(p *Proxy) ProxyTLS { return *cmp.Or(p.TLS, &ProxyTLS{}) }
	return strings.TrimSpace(p.Address) == strings.TrimSpace(other.Address) && p.Username == other.Username && tls(p) == tls(other)
}

// checkOpening refuses an update after which the sandbox is open only because something was left out.
func (c Config) checkOpening(u Update, next Config, problems *report) error {
	const open = `or send "denyOut": [] to allow all public destinations`
	if next.statesDenyAll() || u.ImpliesDenyAll && next.wantsDenyAll() {
		return nil
	}
	switch first, found := firstRestricted(next.Egress.AllowOut); {
	case found:
		problems.needsDenyAll(first)
	case u.Patch != nil && (len(u.Patch.Add.AllowOut) == 0 || next.Egress.DenyOut != nil):
	case u.Patch != nil:
		problems.addf("add.allowOut", CodeNeedsDenyAll, `restricts nothing, because this sandbox denies nothing; also add "denyOut": [%q] to deny all else, `+open, AllTraffic)
	case u.DenyOut != nil || u.AllowInternetAccess != nil || u.isEmpty():
	case len(u.AllowOut) > 0:
		problems.addf("allowOut", CodeNeedsDenyAll, "restricts nothing, because nothing is denied; add %q to denyOut to deny all else, "+open, AllTraffic)
	case c.isClosed(u.ImpliesDenyAll):
		problems.addf("denyOut", CodeNeedsDenyAll, `is missing, and an update replaces every list, so this one would open the sandbox; send "denyOut": [%q] to keep it closed, `+open, AllTraffic)
	}
	return problems.err()
}

// isEmpty reports whether u is {}, which is how a client clears the lists.
func (u Update) isEmpty() bool {
	return u.isZero() && u.AllowInternetAccess == nil && u.AllowPublicTraffic == nil && u.MaskRequestHost == "" && u.HTTPSPorts == nil
}
