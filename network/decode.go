package network

import (
	"cmp"
	"errors"
	"reflect"
	"slices"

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
		d.object("", root, reflect.ValueOf(&u).Elem())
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
	networkFields = jsonFields(reflect.TypeFor[networkObject]()).names
	createFields  = []string{"network", internetField}
)

// networkObject is the "network" object of a create body.
type networkObject struct {
	Egress
	Ingress
}

// decoder reads JSON strictly. It continues after a problem, to report them all.
type decoder struct{ report }

func (d *decoder) root(body []byte, fix string) (jsonscan.Value, bool) {
	root, err := jsonscan.Parse(body)
	switch {
	case errors.Is(err, jsonscan.ErrEmpty):
		d.addf("", CodeMalformed, "%v; %s", err, fix)
	case err != nil:
		d.addf("", CodeMalformed, "%v", err)
	case root.Kind() != jsonscan.Object:
		d.addf("", CodeMalformed, "the body is %s; %s", root.Kind(), fix)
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
			u.AllowInternetAccess = d.boolean(key, v)
		default:
			seen[i] = true
			var object networkObject
			d.object(key, v, reflect.ValueOf(&object).Elem())
			u.Egress, u.Ingress = object.Egress, object.Ingress
		}
	}
}

// checkForeignField refuses a top-level key of a create that was meant to
// restrict the network, because ignoring it would leave the sandbox open.
func (d *decoder) checkForeignField(key string, v jsonscan.Value) {
	if d.full() {
		return // the body is refused already, and looking for a fix is costly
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

// misspelling returns the field that a folded top-level key is a typo of, or "". A host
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
