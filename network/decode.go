package network

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/quote"
)

// ParseCreate reads and validates the network fields of a create body:
// allow_internet_access and network. Other fields are the caller's and pass,
// unless they are network fields in the wrong place or spelling. A null field
// is an omitted one. Bad input gives a [*ValidationError].
func (p Profile) ParseCreate(body []byte) (Config, error) {
	var d decoder
	var u Update
	if root, ok := d.root(body, `send an object such as {"templateID": "base"}`); ok {
		d.create(root, &u)
	}
	d.prefix = "network."
	if err := p.validate(u.config(), &d.report); err != nil {
		return Config{}, err
	}
	return u.config(), nil
}

// ParseUpdate reads and validates the body of PUT /sandboxes/{id}/network. It
// refuses unknown and repeated fields, and a body that is empty or null. A null
// field is an omitted one. Bad input gives a [*ValidationError].
func (p Profile) ParseUpdate(body []byte) (Update, error) {
	var d decoder
	var u Update
	if root, ok := d.root(body, "send all the settings to keep, or {} to clear them"); ok {
		d.fields("", root, updateFields, func(key string, v jsonscan.Value) { d.setting(key, key, v, &u) })
	}
	if err := p.validate(u.config(), &d.report); err != nil {
		return Update{}, err
	}
	return u, nil
}

func (u Update) config() Config {
	return Config{AllowInternetAccess: u.AllowInternetAccess, Egress: u.Egress, Ingress: u.Ingress}
}

const internetField = "allow_internet_access"

var (
	networkFields = []string{
		"allowOut", "denyOut", "dnsServers", "rules", "egressProxy", "allowPublicTraffic", "maskRequestHost", "httpsPorts",
	}
	updateFields = slices.Concat(networkFields, []string{internetField})
	createFields = []string{"network", internetField}
)

// decoder reads JSON strictly and goes on after a problem, to report them all.
type decoder struct{ report }

func (d *decoder) root(body []byte, mend string) (jsonscan.Value, bool) {
	root, err := jsonscan.Parse(body)
	switch {
	case errors.Is(err, jsonscan.ErrEmpty):
		d.addf("", CodeMalformed, "%v; %s", err, mend)
	case err != nil:
		d.addf("", CodeMalformed, "%v", err)
	case root.Kind() != jsonscan.Object:
		d.addf("", CodeMalformed, "the body is %s; %s", root.Kind(), mend)
	default:
		return root, true
	}
	return nil, false
}

func (d *decoder) create(root jsonscan.Value, u *Update) {
	seen := make([]bool, len(createFields))
	for key, v := range root.Members() {
		switch i := slices.Index(createFields, key); {
		case i < 0:
			d.checkForeignField(key, v)
		case seen[i]:
			d.repeated("", key)
		case v.Kind() == jsonscan.Null:
			seen[i] = true
		case key == internetField:
			seen[i] = true
			d.setting(key, key, v, u)
		default:
			seen[i] = true
			d.fields(key, v, networkFields, func(key string, v jsonscan.Value) { d.setting("network."+key, key, v, u) })
		}
	}
}

// checkForeignField refuses a top-level key of a create that was meant to
// restrict the network, because ignoring it would leave the sandbox open.
func (d *decoder) checkForeignField(key string, v jsonscan.Value) {
	if d.full() {
		return // the body is refused already, and looking for a mend is costly
	}
	if key == "templateID" || key == "timeout" || key == "metadata" {
		return // nearly every create has them
	}
	name := fold(key)
	if meant := cmp.Or(respelling(name, createFields), misspelling(name, v)); meant != "" {
		d.addf("", CodeUnknownField, "unknown field %s; did you mean %q?", quote.Short(key), meant)
	} else if meant := respelling(name, networkFields); meant != "" {
		d.addf("", CodeUnknownField, `field %s does nothing here; write it as %q inside "network"`, quote.Short(key), meant)
	}
}

// misspelling returns the field that a folded top-level key is a slip for, or "". A host
// may have a "networkID" of its own, so the value has to fit as well.
func misspelling(name string, v jsonscan.Value) string {
	switch v.Kind() {
	case jsonscan.Bool:
		if name == "internet" || name == "allowinternet" || name == "internetaccess" || isTypoOf(name, internetField) {
			return internetField
		}
	case jsonscan.Object:
		if !isTypoOf(name, "network") {
			break
		}
		for member := range v.Members() {
			if respelling(fold(member), networkFields) != "" {
				return "network"
			}
		}
	}
	return ""
}

func (d *decoder) setting(path, key string, v jsonscan.Value, u *Update) {
	switch key {
	case internetField:
		u.AllowInternetAccess = d.boolean(path, v)
	case "allowOut":
		u.AllowOut = d.entries(path, v)
	case "denyOut":
		u.DenyOut = d.entries(path, v)
	case "dnsServers":
		u.DNSServers = d.entries(path, v)
	case "rules":
		u.Rules = d.rules(path, v)
	case "egressProxy":
		u.Proxy = d.proxy(path, v)
	case "allowPublicTraffic":
		u.AllowPublicTraffic = d.boolean(path, v)
	case "maskRequestHost":
		u.MaskRequestHost = d.text(path, v)
	case "httpsPorts":
		u.HTTPSPorts = d.ports(path, v)
	}
}

// fields calls read for each known, non-null member of an object.
func (d *decoder) fields(path string, v jsonscan.Value, known []string, read func(key string, v jsonscan.Value)) {
	if v.Kind() != jsonscan.Object {
		d.is(path, v, jsonscan.Object, "an object with the fields "+strings.Join(known, ", "))
		return
	}
	var seen uint
	for key, member := range v.Members() {
		switch i := slices.Index(known, key); {
		case i < 0:
			d.unknown(path, key, known)
		case seen&(1<<i) != 0:
			d.repeated(path, key)
		default:
			seen |= 1 << i
			if member.Kind() != jsonscan.Null {
				read(key, member)
			}
		}
	}
}

// pairs calls read for each non-null member of an object whose keys are the
// user's. show makes a key fit for a message.
func (d *decoder) pairs(path string, v jsonscan.Value, show func(string) string, read func(path, key string, v jsonscan.Value)) {
	seen := map[string]bool{}
	for key, member := range v.Members() {
		if seen[key] {
			d.repeated(path, show(key))
		} else if member.Kind() != jsonscan.Null {
			read(keyed(path, show(key)), key, member)
		}
		seen[key] = true
	}
}

func (d *decoder) repeated(path, key string) {
	d.addf(path, CodeDuplicate, "field %s is given twice; merge the two into one", quote.Short(key))
}

func (d *decoder) unknown(path, key string, known []string) {
	if d.full() { // looking for a mend is the costly part
		d.Omitted++
		return
	}
	mend := "the fields here are " + strings.Join(known, ", ")
	if meant := nearest(key, known); meant != "" {
		mend = "did you mean " + strconv.Quote(meant) + "?"
	} else if path == "" && key == "network" {
		mend = "in an update its fields go at the top level"
	} else if path == "network" && respelling(fold(key), createFields) == internetField {
		mend = `write "` + internetField + `" beside "network", not inside it`
	}
	d.addf(path, CodeUnknownField, "unknown field %s; %s", quote.Short(headerNameShown(key)), mend)
}

// is checks a value's type without quoting the value, which may be a secret.
func (d *decoder) is(path string, v jsonscan.Value, kind jsonscan.Kind, want string) bool {
	if v.Kind() != kind {
		d.addf(path, CodeWrongType, "is %s; write %s", v.Kind(), want)
	}
	return v.Kind() == kind
}

// mistyped reports a value of the wrong type, in a field that holds no secret.
func (d *decoder) mistyped(path string, v jsonscan.Value, want string) {
	switch kind := v.Kind(); kind {
	case jsonscan.String:
		d.addf(path, CodeWrongType, "%s is %s; write %s", shown(v.Text()), kind, want)
	case jsonscan.Number, jsonscan.Bool:
		d.addf(path, CodeWrongType, "%.40s is %s; write %s", []byte(v), kind, want)
	default:
		d.addf(path, CodeWrongType, "is %s; write %s", kind, want)
	}
}

func (d *decoder) text(path string, v jsonscan.Value) string {
	if !d.is(path, v, jsonscan.String, "a string") {
		return ""
	}
	return v.Text()
}

func (d *decoder) boolean(path string, v jsonscan.Value) *bool {
	if v.Kind() != jsonscan.Bool {
		d.mistyped(path, v, "true or false, with no quotes")
		return nil
	}
	value := v[0] == 't'
	return &value
}

// standIn takes the place of an entry that has been reported already. It is
// valid in every list, and keeps the indexes of later entries right.
const standIn = "192.0.2.1"

func (d *decoder) entries(path string, v jsonscan.Value) []string {
	if v.Kind() != jsonscan.Array {
		d.mistyped(path, v, "an array of strings")
		return nil
	}
	entries := make([]string, 0, min(len(v)/12, 16)) // a guess, which spares most lists their growth
	for i, element := range v.Elements() {
		if element.Kind() == jsonscan.String {
			entries = append(entries, element.Text())
			continue
		}
		if d.full() {
			d.Omitted++
			continue
		}
		d.mistyped(indexed(path, i), element, "a string")
		entries = append(entries, standIn)
	}
	return entries
}

func (d *decoder) ports(path string, v jsonscan.Value) []int {
	if v.Kind() != jsonscan.Array {
		d.mistyped(path, v, "an array of ports")
		return nil
	}
	ports, whole := []int{}, true
	for i, element := range v.Elements() {
		port, err := strconv.Atoi(string(element))
		if err != nil {
			d.mistyped(indexed(path, i), element, "a whole number from 1 to 65535, with no quotes")
			whole = false
		}
		ports = append(ports, port)
	}
	if !whole {
		return nil
	}
	return ports
}

func (d *decoder) rules(path string, v jsonscan.Value) map[string][]Rule {
	const listForm = `[{"transform": {"headers": {...}}}]`
	if !d.is(path, v, jsonscan.Object, `an object such as {"api.example.com": `+listForm+"}") {
		return nil
	}
	rules := map[string][]Rule{}
	d.pairs(path, v, withoutCredentials, func(path, name string, v jsonscan.Value) {
		list := []Rule{}
		if d.is(path, v, jsonscan.Array, "an array such as "+listForm) {
			for i, element := range v.Elements() {
				list = append(list, d.rule(indexed(path, i), element))
			}
		}
		rules[name] = list
	})
	return rules
}

func (d *decoder) rule(path string, v jsonscan.Value) (rule Rule) {
	d.fields(path, v, []string{"transform"}, func(_ string, v jsonscan.Value) {
		rule.Transform = &Transform{}
		d.fields(path+".transform", v, []string{"headers"}, func(_ string, v jsonscan.Value) {
			rule.Transform.Headers = d.headers(path+".transform.headers", v)
		})
	})
	return rule
}

func (d *decoder) headers(path string, v jsonscan.Value) map[string]Secret {
	if !d.is(path, v, jsonscan.Object, `an object such as {"X-Name": "value"}`) {
		return nil
	}
	headers := map[string]Secret{}
	d.pairs(path, v, headerNameShown, func(path, name string, v jsonscan.Value) {
		headers[name] = NewSecret(d.text(path, v))
	})
	return headers
}

func (d *decoder) proxy(path string, v jsonscan.Value) *Proxy {
	proxy := &Proxy{}
	d.fields(path, v, []string{"address", "username", "password", "tls"}, func(key string, v jsonscan.Value) {
		switch path := path + "." + key; key {
		case "address":
			proxy.Address = d.text(path, v)
		case "username":
			proxy.Username = d.text(path, v)
		case "password":
			proxy.Password = NewSecret(d.text(path, v))
		case "tls":
			proxy.TLS = d.proxyTLS(path, v)
		}
	})
	if v.Kind() != jsonscan.Object {
		return nil
	}
	return proxy
}

func (d *decoder) proxyTLS(path string, v jsonscan.Value) *ProxyTLS {
	tls := &ProxyTLS{}
	d.fields(path, v, []string{"enabled", "serverName", "caCert"}, func(key string, v jsonscan.Value) {
		switch path := path + "." + key; key {
		case "enabled":
			enabled := d.boolean(path, v)
			tls.Enabled = enabled == nil || *enabled // nil has been reported
		case "serverName":
			tls.ServerName = d.text(path, v)
		case "caCert":
			tls.CACert = d.text(path, v)
		}
	})
	return tls
}
