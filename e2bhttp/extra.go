package e2bhttp

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// passedOn are the fields of E2B's create that reach the Runtime in Spec.Extra.
type passedOn struct {
	IAM          sandbox.IAM `json:"iam" want:"write {\"tokens\": {\"NAME\": {\"audience\": \"...\", \"tokenType\": \"JWT-SVID\"}}}"`
	MCP          struct{}    `json:"mcp"`
	VolumeMounts []struct{}  `json:"volumeMounts"`
}

// lifecycleFields do nothing inside another field, where the SDKs' options have them.
type lifecycleFields struct {
	AutoPause       bool     `json:"autoPause"`
	AutoPauseMemory bool     `json:"autoPauseMemory"`
	AutoResume      struct{} `json:"autoResume"`
	OnTimeout       string   `json:"onTimeout"`
}

// readExtra returns "iam" from a create's extra fields, and refuses those of the others
// that were meant as one of E2B's. The Service validates the values.
func readExtra(extra map[string]network.Secret) (sandbox.IAM, error) {
	var fields passedOn
	found := false
	for _, name := range slices.Sorted(maps.Keys(extra)) {
		value := jsonscan.Value(extra[name].Reveal())
		var err error
		switch isIAM := strings.EqualFold(name, "iam"); {
		case isIAM && found:
			err = invalidf("iam", network.CodeInvalid, "appears twice, in different case; send it once")
		case isIAM:
			var faults requestFaults
			jsonscan.Decode(slices.Concat([]byte(`{"iam":`), value, []byte("}")), &fields, jsonscan.Loose, &faults)
			found, err = true, faults.result()
		case name != "mcp" && name != "volumeMounts":
			err = checkOwnField(name, value)
		}
		if err != nil {
			return sandbox.IAM{}, err
		}
	}
	return fields.IAM, nil
}

// checkOwnField lets a host's own field pass.
func checkOwnField(name string, value jsonscan.Value) error {
	if folded := jsonscan.Fold(name); value.Kind() == jsonscan.Object && (folded == "env" || folded == "envs") {
		return invalidf("", network.CodeUnknownField, `unknown field %s; did you mean "envVars"?`, quote.Short(name))
	}
	if jsonscan.FieldsOf(reflect.TypeFor[lifecycleFields]()).Inside(value) != nil {
		return invalidf("", network.CodeUnknownField,
			`field %s would do nothing; write "autoPause" and "autoResume" at the top level`, quote.Short(name))
	}
	return rejectLookalike(nil, name, value, jsonscan.FieldsOf(reflect.TypeFor[passedOn]()))
}
