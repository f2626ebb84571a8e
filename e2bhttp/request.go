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

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/quote"
	"github.com/e2bnet/e2bnet/network"
)

// This file reads the fields of requests that are not the network's. Each
// request is a struct whose fields have a json tag, a validate tag, and in a
// "want" tag the mend for a bad value.

func newValidator() *validator.Validate { return validator.New(validator.WithRequiredStructEnabled()) }

// otherField is told of a field that a request's struct lacks.
type otherField func(name string, value jsonscan.Value) error

// refuseNetwork lets newer SDKs send more than we know, but no network setting:
// that is, nothing that a create would read or refuse as one.
func refuseNetwork(name string, value jsonscan.Value) error {
	alone, _ := json.Marshal(map[string]json.RawMessage{name: json.RawMessage(value)})
	if config, err := network.E2B().ParseCreate(alone); err == nil && showNetwork(config) == (NetworkInfo{}) {
		return nil
	}
	return invalidf("", network.CodeUnsupported, "field %s would do nothing here; update the network with PUT .../network", quote.Short(name))
}

// refuseOthers is for where a misspelt field would change the outcome.
func refuseOthers(known string) otherField {
	return func(name string, _ jsonscan.Value) error {
		return invalidf("", network.CodeUnknownField, "unknown field %s; the fields here are %s", quote.Short(name), known)
	}
}

// decode reads a request and reports all that is wrong with it. No body, or a
// null one, has no fields. Names are matched whatever their letter case.
func decode[T any](h *Handler, body []byte, other otherField) (T, error) {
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
			problems = addProblem(problems, target.Type().Field(i), network.CodeWrongType, describe(value))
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

// assign is json.Unmarshal, with a shortcut for what nearly every create has.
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

func fieldIndex(request reflect.Type, name string) int {
	for i := range request.NumField() {
		if strings.EqualFold(request.Field(i).Tag.Get("json"), name) {
			return i
		}
	}
	return -1
}

// addProblem keeps only the first problem of each field.
func addProblem(problems []network.Problem, field reflect.StructField, code network.Code, what string) []network.Problem {
	name := field.Tag.Get("json")
	if slices.ContainsFunc(problems, func(p network.Problem) bool { return p.Field == name }) {
		return problems
	}
	return append(problems, network.Problem{Field: name, Code: code, Message: what + "; " + field.Tag.Get("want")})
}

// describe quotes only numbers and booleans: text may be an environment's value.
func describe(value jsonscan.Value) string {
	switch kind := value.Kind(); kind {
	case jsonscan.Number, jsonscan.Bool:
		return fmt.Sprintf("is %.40s", []byte(value))
	case jsonscan.Object:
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
