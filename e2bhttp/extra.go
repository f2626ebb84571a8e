package e2bhttp

import (
	"bytes"
	"fmt"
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

// topLevel are the fields that do nothing inside another one, where the SDKs' options have
// some of them. A create's other fields have names that a host may well use.
type topLevel struct {
	AutoPause       bool       `json:"autoPause"`
	AutoPauseMemory bool       `json:"autoPauseMemory"`
	AutoResume      struct{}   `json:"autoResume"`
	OnTimeout       string     `json:"onTimeout"`
	EnvVars         struct{}   `json:"envVars"`
	VolumeMounts    []struct{} `json:"volumeMounts"`
}

var (
	passedOnFields = jsonscan.FieldsOf(reflect.TypeFor[passedOn]())
	topLevelFields = jsonscan.FieldsOf(reflect.TypeFor[topLevel]())
)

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
			if faults.unknown > 0 && fields.IAM.IsZero() {
				faults.add(passedOnFields[0].StructField, network.CodeRequired, "has no tokens")
			}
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
	var fix string
	switch folded, held := jsonscan.Fold(name), topLevelFields.Inside(value); {
	case value.Kind() == jsonscan.Object && (folded == "env" || folded == "envs"):
		fix = `did you mean "envVars"?`
	case folded == "ontimeout", held != nil && held.Key == "onTimeout":
		fix = `write "autoPause" and "autoResume" at the top level`
	case held != nil:
		fix = fmt.Sprintf("write %q at the top level", held.Key)
	case bytes.Contains(value, []byte(`"`+sandbox.TokenTypeJWTSVID+`"`)):
		fix = `for an identity token, write it in "iam"`
	default:
		return rejectLookalike(nil, name, value, passedOnFields)
	}
	return invalidf("", network.CodeUnknownField, "field %s would do nothing; %s", quote.Short(name), fix)
}
