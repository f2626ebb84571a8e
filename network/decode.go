package network

// ParseCreate reads and validates the network fields of a create body:
// allow_internet_access and network. Other fields are the caller's and pass,
// unless they are network fields in the wrong place or spelling. A null field
// is an omitted one. Bad input gives a [*ValidationError].
func (p Profile) ParseCreate(body []byte) (Config, error) {
	d := decoder{isCreate: true}
	var create createBody
	decode(&d, body, &create, `send an object such as {"templateID": "base"}`)
	u := Update{Egress: create.Network.Egress, AllowInternetAccess: create.AllowInternetAccess, Ingress: create.Network.Ingress, ImpliesDenyAll: p.NamesImplyDenyAll}
	d.prefix = "network."
	if err := p.check(u.config(), &d.report, reading{newRules: u.Rules, durations: true}); err != nil {
		return Config{}, err
	}
	if err := (Config{}).checkOpening(u, u.config(), &d.report); err != nil {
		return Config{}, err
	}
	return u.config(), nil
}

// ParseUpdate reads and validates the body of PUT /sandboxes/{id}/network. It
// refuses unknown and repeated fields, and a body that is empty or null. A null
// field is an omitted one. Bad input gives a [*ValidationError]. What depends on the
// sandbox, such as whether it stays closed, is left to [Profile.Admit] or [Config.Replace].
func (p Profile) ParseUpdate(body []byte) (Update, error) {
	var d decoder
	u := Update{ImpliesDenyAll: p.NamesImplyDenyAll}
	decode(&d, body, &u, "send all the settings to keep, or {} to clear them")
	if err := p.check(u.config(), &d.report, reading{newRules: u.Rules, durations: true, mayBeClosed: u.AllowInternetAccess == nil}); err != nil {
		return Update{}, err
	}
	return u, nil
}

func (u Update) config() Config {
	return Config{AllowInternetAccess: u.AllowInternetAccess, Egress: u.Egress, Ingress: u.Ingress}
}

const internetField = "allow_internet_access"

// createBody is the part of a create that is about the network.
type createBody struct {
	Network             networkObject `json:"network"`
	AllowInternetAccess *bool         `json:"allow_internet_access"`
}

type networkObject struct {
	Egress
	Ingress
}
