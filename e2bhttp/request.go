package e2bhttp

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-playground/validator/v10"

	"github.com/e2bnet/e2bnet/e2bhttp/internal/wire"
	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

func newValidator() *validator.Validate { return validator.New(validator.WithRequiredStructEnabled()) }

// unknownFieldFunc is called for each field that the request's struct lacks.
type unknownFieldFunc func(name string, value jsonscan.Value) error

// rejectNetwork accepts unknown fields, which newer SDKs may send, except network
// settings: those that a create would read or reject as a network setting.
func rejectNetwork(name string, value jsonscan.Value) error {
	alone, _ := json.Marshal(map[string]json.RawMessage{name: json.RawMessage(value)})
	if config, err := network.E2B().ParseCreate(alone); err == nil && wire.NewNetworkInfo(config) == (wire.NetworkInfo{}) {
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
// its problems. An empty or null body has no fields. Names are case-insensitive.
func decode[T any](h *Handler, body []byte, other unknownFieldFunc) (T, error) {
	var request T
	root, err := jsonscan.Parse(body)
	switch {
	case errors.Is(err, jsonscan.ErrEmpty), err == nil && root.Kind() == jsonscan.Null:
		root = jsonscan.Value("{}")
	case err != nil:
		return request, invalidf("", network.CodeMalformed, "%v", err)
	case root.Kind() != jsonscan.Object:
		return request, invalidf("", network.CodeMalformed, "the body is %s; send an object", root.Kind())
	}

	var problems []network.Problem
	target := reflect.ValueOf(&request).Elem()
	for name, value := range root.Members() {
		i := fieldIndex(target.Type(), name)
		if i < 0 {
			if err := other(name, value); err != nil {
				return request, err
			}
		} else if !assign(target.Field(i), value) {
			problems = addProblem(problems, target.Type().Field(i), network.CodeWrongType, describe(target.Field(i), value))
		}
	}
	var failed validator.ValidationErrors
	errors.As(h.validator.Struct(&request), &failed)
	for _, failure := range failed {
		field, _ := target.Type().FieldByName(failure.StructField())
		code, what := describeFailure(failure)
		problems = addProblem(problems, field, code, what)
	}
	if problems != nil {
		return request, &network.ValidationError{Problems: problems}
	}
	return request, nil
}

// decodeCredential is decode for a key or a secret. It rejects unknown and repeated
// fields, because either could silently drop a restriction. Of a repeatable field,
// the last one counts.
func decodeCredential[T any](h *Handler, body []byte, known string, repeatable ...string) (T, error) {
	request, err := decode[T](h, body, rejectUnknown(known))
	root, parseErr := jsonscan.Parse(body)
	if err != nil || parseErr != nil || root.Kind() != jsonscan.Object { // decode accepts an empty or null body
		return request, err
	}
	seen := map[int]bool{}
	for name, value := range root.Members() {
		i := fieldIndex(reflect.TypeFor[T](), name)
		if seen[i] && !slices.ContainsFunc(repeatable, func(field string) bool { return strings.EqualFold(field, name) }) {
			return request, repeatedField("", name)
		}
		seen[i] = true
		if key, found := repeatedKey(value); found {
			return request, repeatedField(name, key)
		}
	}
	return request, nil
}

func repeatedKey(value jsonscan.Value) (key string, found bool) {
	if value.Kind() != jsonscan.Object {
		return "", false
	}
	seen := map[string]bool{}
	for key := range value.Members() {
		if seen[key] {
			return key, true
		}
		seen[key] = true
	}
	return "", false
}

func repeatedField(parent, name string) error {
	return invalidf(parent, network.CodeDuplicate, "field %s is given twice; send it once", quote.Short(name))
}

// assign is json.Unmarshal, with a shortcut for the field types of nearly every create.
func assign(field reflect.Value, value jsonscan.Value) bool {
	switch into := field.Addr().Interface().(type) {
	case *string:
		if value.Kind() == jsonscan.String {
			*into = value.Text()
			return true
		}
	case **int32:
		if n, err := strconv.ParseInt(string(value), 10, 32); err == nil {
			seconds := int32(n)
			*into = &seconds
			return true
		}
	}
	return json.Unmarshal(value, field.Addr().Interface()) == nil
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}

func fieldIndex(request reflect.Type, name string) int {
	for i := range request.NumField() {
		if strings.EqualFold(jsonName(request.Field(i)), name) {
			return i
		}
	}
	return -1
}

// addProblem keeps only the first problem of each field.
func addProblem(problems []network.Problem, field reflect.StructField, code network.Code, what string) []network.Problem {
	name := jsonName(field)
	if slices.ContainsFunc(problems, func(p network.Problem) bool { return p.Field == name }) {
		return problems
	}
	return append(problems, network.Problem{Field: name, Code: code, Message: what + "; " + field.Tag.Get("want")})
}

// describe quotes only numbers and booleans, because a string may be a secret.
// So may a number that was meant for a Secret.
func describe(field reflect.Value, value jsonscan.Value) string {
	switch kind := value.Kind(); {
	case (kind == jsonscan.Number || kind == jsonscan.Bool) && field.Type() != reflect.TypeFor[network.Secret]():
		return fmt.Sprintf("is %.40s", []byte(value))
	case kind == jsonscan.Object:
		return "is an object of another form"
	default:
		return "is " + string(kind)
	}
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
		return &network.ValidationError{Problems: slices.Concat(a.Problems, b.Problems), Omitted: b.Omitted}
	case second != nil:
		return second
	}
	return first
}
