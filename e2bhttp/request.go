package e2bhttp

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/go-playground/validator/v10"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

var requestRules = validator.New(validator.WithRequiredStructEnabled())

// unknownFieldFunc is called for each field that the request's struct lacks.
type unknownFieldFunc func(name string, value jsonscan.Value) error

// rejectNetwork accepts unknown fields, which newer SDKs may send, except network
// settings: those that a create would read or reject as a network setting.
func rejectNetwork(name string, value jsonscan.Value) error {
	alone, _ := json.Marshal(map[string]json.RawMessage{name: json.RawMessage(value)})
	if config, err := network.E2B().ParseCreate(alone); err == nil && wire.NewNetworkInfo(config, wire.AllRules) == (wire.NetworkInfo{}) {
		return nil
	}
	return invalidf("", network.CodeUnsupported, "field %s would do nothing here; update the network with PUT .../network", quote.Short(name))
}

// rejectUnknown is for requests in which a misspelled field would change the result.
func rejectUnknown(known string) unknownFieldFunc {
	return func(name string, _ jsonscan.Value) error {
		return invalidf("", network.CodeUnknownField, "unknown field %s; the fields here are %s", quote.Short(name), known)
	}
}

// decode reads a body into a request struct of package wire, and reports all of
// its problems. An empty or null body has no fields. Names are case-insensitive,
// and of a repeated field the last one counts.
func decode[T any](body []byte, other unknownFieldFunc) (T, error) {
	return decodeWith[T](body, &requestFaults{other: other})
}

// decodeCredential is decode for a key or a secret. It rejects unknown fields, and
// repeated ones that are not repeatable, because either could drop a restriction.
func decodeCredential[T any](body []byte, known string, repeatable ...string) (T, error) {
	return decodeWith[T](body, &requestFaults{other: rejectUnknown(known), mayRepeat: func(key string) bool {
		return slices.ContainsFunc(repeatable, func(field string) bool { return strings.EqualFold(field, key) })
	}})
}

func decodeWith[T any](body []byte, faults *requestFaults) (request T, err error) {
	switch root, err := jsonscan.Parse(body); {
	case errors.Is(err, jsonscan.ErrEmpty), err == nil && root.Kind() == jsonscan.Null:
	case err != nil:
		return request, invalidf("", network.CodeMalformed, "%v", err)
	case root.Kind() != jsonscan.Object:
		return request, invalidf("", network.CodeMalformed, "the body is %s; send an object", root.Kind())
	default:
		jsonscan.Decode(root, &request, jsonscan.Loose, faults)
	}
	if err := requestRules.Struct(&request); err != nil {
		var failed validator.ValidationErrors
		errors.As(err, &failed)
		for _, failure := range failed {
			field, _ := reflect.TypeFor[T]().FieldByName(failure.StructField())
			code, what := describeFailure(failure)
			faults.add(field, code, what)
		}
	}
	return request, faults.result()
}

// requestFaults words the faults in the JSON of a request.
type requestFaults struct {
	other     unknownFieldFunc      // for the top level
	mayRepeat func(key string) bool // nil allows every repeat

	unknown  int
	problems []network.Problem
	fatal    error // is reported alone
}

func (f *requestFaults) result() error {
	if f.fatal == nil && f.problems != nil {
		return &network.ValidationError{Problems: f.problems}
	}
	return f.fatal
}

// add keeps only the first problem of each field.
func (f *requestFaults) add(field reflect.StructField, code network.Code, what string) {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	if !slices.ContainsFunc(f.problems, func(p network.Problem) bool { return p.Field == name }) {
		f.problems = append(f.problems, network.Problem{Field: name, Code: code, Message: what + "; " + field.Tag.Get("want")})
	}
}

func (f *requestFaults) Unknown(at jsonscan.Path, key string, v jsonscan.Value, fields jsonscan.Fields) {
	switch f.unknown++; {
	case f.fatal != nil:
		return
	case f.unknown > jsonscan.MaxUnknownFields:
		f.fatal = invalidf("", network.CodeLimit, "%v", jsonscan.ErrTooManyFields)
	case len(at) == 0:
		f.fatal = f.other(key, v)
	}
	if f.fatal == nil {
		f.fatal = rejectLookalike(at, key, v, fields)
	}
}

// rejectLookalike refuses an unknown field that was meant as one of ours.
func rejectLookalike(at jsonscan.Path, key string, v jsonscan.Value, fields jsonscan.Fields) error {
	meant := ""
	if field := fields.Lookalike(key, v.Kind()); field != nil {
		meant = field.Key
	} else if len(at) > 0 { // a host's own fields are at the top level, so a guess is good enough
		meant = jsonscan.Nearest(key, fields.Keys())
	}
	if meant == "" {
		return nil
	}
	return invalidf(fieldPath(at), network.CodeUnknownField, "unknown field %s; did you mean %q?", quote.Short(key), meant)
}

func (f *requestFaults) Repeated(at jsonscan.Path, key string) bool {
	if f.fatal == nil && f.mayRepeat != nil && (len(at) > 0 || !f.mayRepeat(key)) {
		f.fatal = invalidf(fieldPath(at), network.CodeDuplicate, "field %s is given twice; send it once", quote.Short(key))
	}
	return true
}

// Mistyped quotes only numbers and booleans, because a string may be a secret. So
// may a number that was meant for a Secret.
func (f *requestFaults) Mistyped(at jsonscan.Path, v jsonscan.Value, target reflect.Value) {
	if n := len(f.problems); n > 0 && f.problems[n-1].Field == at[0].Field.Key {
		return // wording each member of a large map would be costly
	}
	what := "is " + string(v.Kind())
	switch kind := v.Kind(); {
	case len(at) > 1:
		what = fmt.Sprintf("has %s at %s", kind, fieldPath(at[1:]))
	case (kind == jsonscan.Number || kind == jsonscan.Bool) && target.Type() != reflect.TypeFor[network.Secret]():
		what = fmt.Sprintf("is %.40s", []byte(v))
	}
	f.add(at[0].Field.StructField, network.CodeWrongType, what)
}

func fieldPath(at jsonscan.Path) string {
	return at.Format(func(_, key string) string { return quote.Short(key) })
}

func describeFailure(failure validator.FieldError) (network.Code, string) {
	switch {
	case failure.Tag() == "required":
		return network.CodeRequired, "is missing"
	case failure.Tag() == "isdefault":
		return network.CodeUnsupported, "would do nothing here"
	case failure.Kind() == reflect.String:
		return network.CodeLimit, "has more than " + failure.Param() + " characters"
	}
	return network.CodeInvalid, fmt.Sprintf("is %v", failure.Value())
}

// joinProblems returns one error for the problems of two parts of a body.
func joinProblems(first, second error) error {
	var a, b *network.ValidationError
	switch {
	case first == nil:
		return second
	case errors.As(first, &a) && errors.As(second, &b) && b.Problems[0].Code != network.CodeMalformed:
		return &network.ValidationError{Problems: slices.Compact(slices.Concat(a.Problems, b.Problems)), Omitted: b.Omitted}
	case second != nil:
		return second
	}
	return first
}
