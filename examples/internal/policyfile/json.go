package policyfile

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/network"
)

// member is one key of an object, with its value as written.
type member struct {
	key   string
	value jsonscan.Value
}

// object keeps the order of its members, and repeated ones.
type object []member

// objectOf returns nil for other JSON, and for none.
func objectOf(v jsonscan.Value) (o object) {
	if len(v) == 0 || v.Kind() != jsonscan.Object {
		return nil
	}
	for key, value := range v.Members() {
		o = append(o, member{key, value})
	}
	return o
}

func (o object) index(key string) int {
	return slices.IndexFunc(o, func(m member) bool { return m.key == key })
}

// get returns nil for a member that is missing or null.
func (o object) get(key string) jsonscan.Value {
	if i := o.index(key); i >= 0 && o[i].value.Kind() != jsonscan.Null {
		return o[i].value
	}
	return nil
}

func (o object) with(key string, value jsonscan.Value) object {
	if i := o.index(key); i >= 0 {
		return slices.Concat(o[:i], object{{key, value}}, o[i+1:])
	}
	return slices.Concat(o, object{{key, value}})
}

func (o object) encode() jsonscan.Value {
	members := make([][]byte, len(o))
	for i, m := range o {
		members[i] = slices.Concat(quoted(m.key), []byte(":"), m.value)
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}

func quoted(text string) []byte {
	encoded, _ := json.Marshal(text) // a string always encodes
	return encoded
}

// The fields of a response that a request spells differently, or lacks.
const (
	responseInternet, requestInternet = "allowInternetAccess", "allow_internet_access"
	effectiveField                    = "effectiveNetwork"
)

func formatOf(root object) Format {
	switch {
	case root.index("sandboxID") >= 0, root.index(effectiveField) >= 0, root.index("networkStatus") >= 0:
		return Response
	case root.index("templateID") >= 0, root.index("network") >= 0:
		return Create
	}
	return Update
}

func parseJSON(text []byte, profile network.Profile) (Format, network.Config, error) {
	value, _ := jsonscan.Parse(text) // the profile reports what is malformed
	root := objectOf(value)
	format := formatOf(root)
	if root != nil {
		text = asRequest(root, format).encode()
	}
	var config network.Config
	var err error
	if format == Update {
		var u network.Update
		u, err = profile.ParseUpdate(text)
		config = network.Config{AllowInternetAccess: u.AllowInternetAccess, Egress: u.Egress, Ingress: u.Ingress}
	} else {
		config, err = profile.ParseCreate(text)
	}
	if err == nil {
		config, err = admit(config, profile)
	}
	return format, config, err
}

// asRequest turns a response, or a part that was copied from one, into a request's body.
func asRequest(root object, format Format) (request object) {
	for _, m := range root {
		if m.key == responseInternet {
			m.key = requestInternet
		}
		// A list in the wrong place stays, to be refused.
		if format != Response || slices.Contains([]string{requestInternet, "network", "allowOut", "denyOut"}, m.key) {
			request = append(request, m)
		}
	}
	effective := objectOf(root.get(effectiveField))
	if effective == nil {
		return request
	}
	// Under a ceiling, these lists are what the sandbox can reach.
	settings := slices.DeleteFunc(objectOf(root.get("network")), func(m member) bool { return m.key == "allowOut" })
	for _, m := range effective {
		settings = settings.with(m.key, m.value)
	}
	return request.with("network", settings.encode())
}
