package network

import (
	"errors"
	"math"
	"reflect"
	"strconv"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/quote"
)

// decoder words the faults in the JSON of a network. Each is a problem.
type decoder struct {
	report
	isCreate bool // the top level has fields that are not ours
	foreign  int  // how many of those there have been
}

// decode reads an object. fix says what to send in place of anything else.
func decode[T any](d *decoder, body []byte, into *T, fix string) {
	switch root, err := jsonscan.Parse(body); {
	case errors.Is(err, jsonscan.ErrEmpty):
		d.addf("", CodeMalformed, "%v; %s", err, fix)
	case err != nil:
		d.addf("", CodeMalformed, "%v", err)
	case root.Kind() != jsonscan.Object:
		d.addf("", CodeMalformed, "the body is %s; %s", root.Kind(), fix)
	default:
		jsonscan.Decode(root, into, jsonscan.Exact, d)
	}
}

// isFull counts a problem that there is no room for. Wording one is the costly part.
func (d *decoder) isFull() bool {
	if d.full() {
		d.Omitted++
	}
	return d.full()
}

func (d *decoder) Unknown(at jsonscan.Path, key string, v jsonscan.Value, fields jsonscan.Fields) {
	if d.isCreate && len(at) == 0 {
		d.checkForeignField(key, v)
		return
	}
	if d.isFull() {
		return
	}
	path, fix := fieldPath(at), "the fields here are "+fields.String()
	if meant := jsonscan.Nearest(key, fields.Keys()); meant != "" {
		fix = "did you mean " + strconv.Quote(meant) + "?"
	} else if path == "" && key == "network" {
		fix = "in an update its fields go at the top level"
	} else if path == "network" && isInternetField(key, v) {
		fix = `write "` + internetField + `" beside "network", not inside it`
	}
	d.addf(path, CodeUnknownField, "unknown field %s; %s", quote.Short(headerNameShown(key)), fix)
}

func (d *decoder) Repeated(at jsonscan.Path, key string) bool {
	if d.isFull() {
		return false
	}
	if len(at) > 0 && at[len(at)-1].Field != nil {
		key = keyShown(at[len(at)-1].Field.Key, key)
	}
	d.addf(fieldPath(at), CodeDuplicate, "field %s is given twice; merge the two into one", quote.Short(key))
	return false
}

func (d *decoder) Mistyped(at jsonscan.Path, v jsonscan.Value, target reflect.Value) {
	index := at[len(at)-1].Index
	isElement := at[len(at)-1].Field == nil && index >= 0
	// A valid stand-in causes no more problems, and keeps the later indexes right.
	switch {
	case target.Kind() == reflect.Bool:
		target.SetBool(true)
	case isElement && target.Kind() == reflect.String:
		target.SetString("192.0.2.1")
	case isElement && target.CanInt():
		target.SetInt(int64(math.MaxUint16 - index))
	}
	if d.isFull() {
		return
	}
	want, holdsNoSecret := formOf(target.Type())
	value := ""
	switch kind := v.Kind(); {
	case !holdsNoSecret && (!isElement || target.Kind() != reflect.String):
	case kind == jsonscan.String:
		value = shown(v.Text()) + " "
	case kind == jsonscan.Number || kind == jsonscan.Bool:
		value = string(v[:min(len(v), 40)]) + " "
	}
	d.addf(fieldPath(at), CodeWrongType, "%sis %s; write %s", value, v.Kind(), want)
}

func formOf(t reflect.Type) (want string, holdsNoSecret bool) {
	const rules = `[{"transform": {"headers": {...}}}]`
	switch t {
	case reflect.TypeFor[bool]():
		return "true or false, with no quotes", true
	case reflect.TypeFor[int]():
		return "a whole number from 1 to 65535, with no quotes", true
	case reflect.TypeFor[[]int]():
		return "an array of ports", true
	case reflect.TypeFor[[]string]():
		return "an array of strings", true
	case reflect.TypeFor[[]Rule]():
		return "an array such as " + rules, false
	case reflect.TypeFor[map[string][]Rule]():
		return `an object such as {"api.example.com": ` + rules + "}", false
	case reflect.TypeFor[map[string]Secret]():
		return `an object such as {"X-Name": "value"}`, false
	case reflect.TypeFor[string](), reflect.TypeFor[Secret]():
		return "a string", false
	}
	return "an object with the fields " + jsonscan.FieldsOf(t).String(), false
}

func fieldPath(at jsonscan.Path) string {
	return at.Format(func(field, key string) string { return shown(keyShown(field, key)) })
}

// keyShown cuts what may be a secret from a key that the user chose.
func keyShown(field, key string) string {
	if field == "headers" {
		return headerNameShown(key)
	}
	return withoutCredentials(key)
}
