package e2bclient

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// withExtra adds o.IAM and o.Extra to the body of a create. Their order is fixed,
// because a repeat with an IdempotencyKey must have the same body.
func withExtra(x *call, o CreateOptions) *call {
	if x.err != nil || o.IAM.IsZero() && len(o.Extra) == 0 {
		return x
	}
	body, taken := bytes.NewBuffer(bytes.TrimSuffix(x.body, []byte("}"))), createFields()
	add := func(name string, value []byte) {
		quoted, _ := json.Marshal(name) // a string always encodes
		fmt.Fprintf(body, ",%s:%s", quoted, value)
		taken[strings.ToLower(name)] = true
	}
	if !o.IAM.IsZero() {
		iam, _ := json.Marshal(o.IAM) // it holds only strings
		add("iam", iam)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Extra)) {
		if x.err = checkExtra(name, o.Extra[name], taken); x.err != nil {
			return x
		}
		add(name, []byte(o.Extra[name].Reveal()))
	}
	x.body = append(body.Bytes(), '}')
	return x
}

func checkExtra(name string, value network.Secret, taken map[string]bool) error {
	switch {
	case taken[strings.ToLower(name)]:
		return fmt.Errorf("the extra field %s belongs to another option; set only that option", quote.Short(name))
	case !json.Valid([]byte(value.Reveal())): // the decoder's error may quote a secret
		return fmt.Errorf("the extra field %s is not JSON; give the text that json.Marshal returns", quote.Short(name))
	}
	return nil
}

// createFields returns the lowercase names of the fields that other options set.
func createFields() map[string]bool {
	names := map[string]bool{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[wire.CreateRequest]()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names[strings.ToLower(name)] = !field.Anonymous
	}
	return names
}
