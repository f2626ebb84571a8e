package network

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/quote"
)

var (
	createFields  = jsonscan.FieldsOf(reflect.TypeFor[createBody]())
	networkFields = jsonscan.FieldsOf(reflect.TypeFor[networkObject]())
	updateFields  = jsonscan.FieldsOf(reflect.TypeFor[Update]())
	// A host's own object may well have "rules".
	distinctFields = slices.DeleteFunc(slices.Clone(updateFields), func(f jsonscan.Field) bool { return f.Key == "rules" })
)

// checkForeignField refuses a top-level key of a create that was meant to
// restrict the network, because ignoring it would leave the sandbox open.
func (d *decoder) checkForeignField(key string, v jsonscan.Value) {
	switch key {
	case "templateID", "timeout", "metadata", "envVars":
		return // nearly every create has them
	}
	if d.foreign++; d.foreign == jsonscan.MaxUnknownFields+1 {
		d.addf("", CodeLimit, "%v", jsonscan.ErrTooManyFields)
	}
	if d.full() || d.foreign > jsonscan.MaxUnknownFields {
		return
	}
	name, shown := jsonscan.Fold(key), quote.Short(key)
	if slices.Contains([]string{"metadata", "envvars", "iam", "mcp"}, name) {
		return // E2B's own, with keys that the user chooses
	}
	held := heldField(name, v)
	inner, hasPrefix := strings.CutPrefix(name, "network") // as in "network.denyOut"
	isTypo := !hasPrefix && v.Kind() == jsonscan.Object && jsonscan.WithinEdits(name, "network", 1)
	switch meant := networkFields.Lookalike(inner, v.Kind()); {
	case isInternetField(key, v), isInternetField(inner, v) && v.Kind() == jsonscan.Bool:
		d.addf("", CodeUnknownField, "unknown field %s; did you mean %q?", shown, internetField)
	case name == "network", isTypo, held != nil && held.Key != internetField && meant == nil:
		d.addf("", CodeUnknownField, `unknown field %s; did you mean "network"?`, shown)
	case meant != nil:
		d.addf("", CodeUnknownField, `field %s does nothing here; write it as %q inside "network"`, shown, meant.Key)
	case held != nil:
		d.addf("", CodeUnknownField, "unknown field %s holds %q; write that at the top level", shown, internetField)
	}
}

func isInternetField(key string, v jsonscan.Value) bool {
	if meant := createFields.Lookalike(key, v.Kind()); meant != nil {
		return meant.Key == internetField
	}
	return v.Kind() == jsonscan.Bool && slices.Contains([]string{"internet", "allowinternet", "internetaccess"}, jsonscan.Fold(key))
}

// heldField returns a network field that is inside the value of a folded key, or nil.
func heldField(name string, v jsonscan.Value) *jsonscan.Field {
	switch {
	case v.Kind() != jsonscan.Object && v.Kind() != jsonscan.Array:
		return nil
	case strings.Contains(name, "network"), jsonscan.WithinEdits(name, "network", 2), bytes.Contains(v, []byte(`"transform"`)):
		return updateFields.Inside(v)
	}
	return distinctFields.Inside(v)
}
