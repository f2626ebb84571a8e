package network

import (
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/e2bnet/e2bnet/internal/jsonscan"
	"github.com/e2bnet/e2bnet/internal/quote"
)

// structFields are the JSON names of a struct's fields, each with its index path.
type structFields struct {
	names   []string
	indexes [][]int
}

var fieldsByType sync.Map

// jsonFields reads the json tags, so that a field is declared in one place.
func jsonFields(t reflect.Type) *structFields {
	if known, ok := fieldsByType.Load(t); ok {
		return known.(*structFields)
	}
	fields := &structFields{}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && field.Tag.Get("request") != "-" {
			fields.names, fields.indexes = append(fields.names, name), append(fields.indexes, field.Index)
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}

// object reads the known, non-null members of v into a struct. It reports
// whether v is an object.
func (d *decoder) object(path string, v jsonscan.Value, target reflect.Value) bool {
	fields := jsonFields(target.Type())
	if v.Kind() != jsonscan.Object {
		return d.is(path, v, jsonscan.Object, "an object with the fields "+strings.Join(fields.names, ", "))
	}
	var seen uint64
	for key, member := range v.Members() {
		switch i := slices.Index(fields.names, key); {
		case i < 0:
			d.unknown(path, key, fields.names)
		case seen&(1<<i) != 0:
			d.repeated(path, key)
		default:
			seen |= 1 << i
			if member.Kind() != jsonscan.Null {
				d.value(strings.TrimPrefix(path+"."+key, "."), member, target.FieldByIndex(fields.indexes[i]))
			}
		}
	}
	return true
}

// value reads v into a field. A field of a new type needs a case here, unless
// it is a pointer to a struct.
func (d *decoder) value(path string, v jsonscan.Value, field reflect.Value) {
	switch into := field.Addr().Interface().(type) {
	case *bool:
		value := d.boolean(path, v)
		*into = value == nil || *value // nil has been reported, and false would cause more problems
	case **bool:
		*into = d.boolean(path, v)
	case *string:
		*into = d.text(path, v)
	case *Secret:
		*into = NewSecret(d.text(path, v))
	case *[]string:
		*into = d.entries(path, v)
	case *[]int:
		*into = d.ports(path, v)
	case *map[string][]Rule:
		*into = d.rules(path, v)
	case *map[string]Secret:
		*into = d.headers(path, v)
	default:
		if field.Kind() != reflect.Pointer || field.Type().Elem().Kind() != reflect.Struct {
			panic("network: decoder.value needs a case for " + field.Type().String())
		}
		if nested := reflect.New(field.Type().Elem()); d.object(path, v, nested.Elem()) {
			field.Set(nested)
		}
	}
}

// pairs calls read for each non-null member of an object whose keys are the
// user's. show makes a key fit for a message.
func (d *decoder) pairs(path string, v jsonscan.Value, show func(string) string, read func(path, key string, v jsonscan.Value)) {
	seen := map[string]bool{}
	for key, member := range v.Members() {
		if seen[key] {
			d.repeated(path, show(key))
		} else if member.Kind() != jsonscan.Null {
			read(keyed(path, show(key)), key, member)
		}
		seen[key] = true
	}
}

func (d *decoder) repeated(path, key string) {
	d.addf(path, CodeDuplicate, "field %s is given twice; merge the two into one", quote.Short(key))
}

func (d *decoder) unknown(path, key string, known []string) {
	if d.full() { // looking for a fix is the costly part
		d.Omitted++
		return
	}
	fix := "the fields here are " + strings.Join(known, ", ")
	if meant := nearest(key, known); meant != "" {
		fix = "did you mean " + strconv.Quote(meant) + "?"
	} else if path == "" && key == "network" {
		fix = "in an update its fields go at the top level"
	} else if path == "network" && respelling(fold(key), createFields) == internetField {
		fix = `write "` + internetField + `" beside "network", not inside it`
	}
	d.addf(path, CodeUnknownField, "unknown field %s; %s", quote.Short(headerNameShown(key)), fix)
}

// is checks a value's type without quoting the value, which may be a secret.
func (d *decoder) is(path string, v jsonscan.Value, kind jsonscan.Kind, want string) bool {
	if v.Kind() != kind {
		d.addf(path, CodeWrongType, "is %s; write %s", v.Kind(), want)
	}
	return v.Kind() == kind
}

// mistyped reports a value of the wrong type, in a field that holds no secret.
func (d *decoder) mistyped(path string, v jsonscan.Value, want string) {
	switch kind := v.Kind(); kind {
	case jsonscan.String:
		d.addf(path, CodeWrongType, "%s is %s; write %s", shown(v.Text()), kind, want)
	case jsonscan.Number, jsonscan.Bool:
		d.addf(path, CodeWrongType, "%.40s is %s; write %s", []byte(v), kind, want)
	default:
		d.addf(path, CodeWrongType, "is %s; write %s", kind, want)
	}
}

func (d *decoder) text(path string, v jsonscan.Value) string {
	if !d.is(path, v, jsonscan.String, "a string") {
		return ""
	}
	return v.Text()
}

func (d *decoder) boolean(path string, v jsonscan.Value) *bool {
	if v.Kind() != jsonscan.Bool {
		d.mistyped(path, v, "true or false, with no quotes")
		return nil
	}
	value := v[0] == 't'
	return &value
}

// standIn takes the place of an entry that has been reported already. It is
// valid in every list, and keeps the indexes of later entries right.
const standIn = "192.0.2.1"

func (d *decoder) entries(path string, v jsonscan.Value) []string {
	if v.Kind() != jsonscan.Array {
		d.mistyped(path, v, "an array of strings")
		return nil
	}
	entries := make([]string, 0, min(len(v)/12, 16)) // a guess, so that most lists never grow
	for i, element := range v.Elements() {
		if element.Kind() == jsonscan.String {
			entries = append(entries, element.Text())
			continue
		}
		if d.full() {
			d.Omitted++
			continue
		}
		d.mistyped(indexed(path, i), element, "a string")
		entries = append(entries, standIn)
	}
	return entries
}

func (d *decoder) ports(path string, v jsonscan.Value) []int {
	if v.Kind() != jsonscan.Array {
		d.mistyped(path, v, "an array of ports")
		return nil
	}
	ports, whole := []int{}, true
	for i, element := range v.Elements() {
		port, err := strconv.Atoi(string(element))
		if err != nil {
			d.mistyped(indexed(path, i), element, "a whole number from 1 to 65535, with no quotes")
			whole = false
		}
		ports = append(ports, port)
	}
	if !whole {
		return nil
	}
	return ports
}

func (d *decoder) rules(path string, v jsonscan.Value) map[string][]Rule {
	const listForm = `[{"transform": {"headers": {...}}}]`
	if !d.is(path, v, jsonscan.Object, `an object such as {"api.example.com": `+listForm+"}") {
		return nil
	}
	rules := map[string][]Rule{}
	d.pairs(path, v, withoutCredentials, func(path, name string, v jsonscan.Value) {
		list := []Rule{}
		if d.is(path, v, jsonscan.Array, "an array such as "+listForm) {
			for i, element := range v.Elements() {
				list = append(list, Rule{})
				d.object(indexed(path, i), element, reflect.ValueOf(&list[i]).Elem())
			}
		}
		rules[name] = list
	})
	return rules
}

func (d *decoder) headers(path string, v jsonscan.Value) map[string]Secret {
	if !d.is(path, v, jsonscan.Object, `an object such as {"X-Name": "value"}`) {
		return nil
	}
	headers := map[string]Secret{}
	d.pairs(path, v, headerNameShown, func(path, name string, v jsonscan.Value) {
		headers[name] = NewSecret(d.text(path, v))
	})
	return headers
}
