package e2bhttp

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/e2bnet/e2bnet/network"
	"github.com/e2bnet/e2bnet/sandbox"
)

// parseIAM reads "iam" from a create's extra fields. It leaves the field there, for
// Runtimes that read the JSON themselves. The Service validates the values.
func parseIAM(extra map[string]network.Secret) (iam sandbox.IAM, err error) {
	found := false
	for name, text := range extra {
		if !strings.EqualFold(name, "iam") {
			continue
		}
		if found {
			return sandbox.IAM{}, invalidf("iam", network.CodeInvalid, "appears twice, in different case; send it once")
		}
		found = true
		if err := json.Unmarshal([]byte(text.Reveal()), &iam); err != nil {
			what := "has another form"
			if mistyped := new(*json.UnmarshalTypeError); errors.As(err, mistyped) {
				kind, _, _ := strings.Cut((*mistyped).Value, " ") // without the value itself
				what = "has a JSON " + kind + " where none belongs"
			}
			return sandbox.IAM{}, invalidf("iam", network.CodeWrongType,
				`%s; write {"tokens": {"NAME": {"audience": "...", "tokenType": %q}}}`, what, sandbox.TokenTypeJWTSVID)
		}
	}
	return iam, nil
}
