package jsonscan

import (
	"encoding/json"
	"math"
	"reflect"
	"strconv"
	"strings"
)

// Faults is told what does not fit the Go type. It decides what is an error, and
// words it. Decoding goes on, so that one response can list every problem. A Path
// is valid only during the call.
type Faults interface {
	// Unknown gets each member of the object at a Path that none of its fields matches.
	Unknown(at Path, key string, v Value, fields Fields)
	// Repeated gets each key that the object at a Path has had before. If it returns
	// true, the later value is decoded over the earlier one.
	Repeated(at Path, key string) (useLast bool)
	// Mistyped gets each value that cannot go into its target, which it may set.
	Mistyped(at Path, v Value, target reflect.Value)
}

// Matching says how close to the Go type the JSON must be.
type Matching bool

const (
	// Exact matches keys as written, and drops a map's null members.
	Exact Matching = false
	// Loose is like encoding/json: a key may be in any case, and a map's null member
	// is a zero value.
	Loose Matching = true
)

// Path leads from the root to a value.
type Path []Step

// Step is a struct's Field or, if that is nil, a map's Key or, if Index is not
// negative, an array's element.
type Step struct {
	Field *Field
	Key   string
	Index int
}

// Format writes a path such as rules["a.com"][0].transform. quote is given each key
// of a map, with the key of the field that holds the map.
func (p Path) Format(quote func(field, key string) string) string {
	var text strings.Builder
	field := ""
	for _, step := range p {
		switch {
		case step.Field != nil:
			field = step.Field.Key
			text.WriteString("." + field)
		case step.Index >= 0:
			text.WriteString("[" + strconv.Itoa(step.Index) + "]")
		default:
			text.WriteString("[" + quote(field, step.Key) + "]")
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}

// Decode reads v into a struct. A null field is an omitted one, and a whole number
// may be written as 300.0.
func Decode[T any](v Value, into *T, matching Matching, faults Faults) {
	d := decoder{matching: matching, faults: faults, path: make(Path, 0, 3)}
	d.value(v, reflect.ValueOf(into).Elem())
}

type decoder struct {
	matching Matching
	faults   Faults
	path     Path
}

func (d *decoder) at(step Step, v Value, target reflect.Value) {
	d.path = append(d.path, step)
	d.value(v, target)
	d.path = d.path[:len(d.path)-1]
}

// value leaves a pointer alone if v does not fit.
func (d *decoder) value(v Value, target reflect.Value) {
	into := target
	if target.Kind() == reflect.Pointer {
		into = reflect.New(target.Type().Elem()).Elem()
	}
	if !d.set(v, into) {
		d.faults.Mistyped(d.path, v, into)
	} else if target.Kind() == reflect.Pointer {
		target.Set(into.Addr())
	}
}

// set reports whether v has the JSON type that target needs.
func (d *decoder) set(v Value, target reflect.Value) bool {
	switch kind, want := v.Kind(), target.Kind(); {
	case kind == String && want == reflect.String:
		target.SetString(v.Text())
	case kind == Bool && want == reflect.Bool:
		target.SetBool(v[0] == 't')
	case kind == Number && target.CanInt():
		return setWhole(v, target)
	case kind == Array && want == reflect.Slice:
		d.elements(v, target)
	case kind == Object && want == reflect.Map:
		d.pairs(v, target)
	case want == reflect.Struct:
		if own, ok := target.Addr().Interface().(json.Unmarshaler); ok {
			return own.UnmarshalJSON(v) == nil
		}
		if kind == Object {
			d.fields(v, target)
		}
		return kind == Object
	default:
		return false
	}
	return true
}

func setWhole(v Value, target reflect.Value) bool {
	const exactBelow = 1 << 53
	n, err := strconv.ParseFloat(string(v), 64)
	if err != nil || n != math.Trunc(n) || math.Abs(n) >= exactBelow || target.OverflowInt(int64(n)) {
		return false
	}
	target.SetInt(int64(n))
	return true
}

func (d *decoder) elements(v Value, target reflect.Value) {
	target.Grow(1 + min(len(v)/12, 16)) // a guess, so that most lists never grow; and [] is not nil
	target.SetLen(0)
	for i, element := range v.Elements() {
		target.Grow(1)
		target.SetLen(i + 1)
		d.at(Step{Index: i}, element, target.Index(i))
	}
}

func (d *decoder) fields(v Value, target reflect.Value) {
	fields := FieldsOf(target.Type())
	var seen uint64
	for key, member := range v.rawMembers() {
		i := fields.index(key, d.matching == Loose)
		if i < 0 {
			d.faults.Unknown(d.path, key.Text(), member, fields)
			continue
		}
		if seen&(1<<i) != 0 && !d.faults.Repeated(d.path, key.Text()) {
			continue
		}
		seen |= 1 << i
		if field := target.FieldByIndex(fields[i].Index); member.Kind() != Null {
			d.at(Step{Field: &fields[i]}, member, field)
		} else if field.Kind() == reflect.Pointer || field.Kind() == reflect.Map {
			field.SetZero()
		}
	}
}

func (d *decoder) pairs(v Value, target reflect.Value) {
	if target.IsNil() {
		target.Set(reflect.MakeMap(target.Type()))
	}
	name, element := reflect.New(target.Type().Key()).Elem(), reflect.New(target.Type().Elem()).Elem()
	dropped := map[string]bool{}
	for key, member := range v.Members() {
		name.SetString(key)
		if (dropped[key] || target.MapIndex(name).IsValid()) && !d.faults.Repeated(d.path, key) {
			continue
		}
		element.SetZero()
		if member.Kind() != Null {
			d.at(Step{Key: key, Index: -1}, member, element)
		} else if d.matching == Exact {
			dropped[key] = true
			continue
		}
		target.SetMapIndex(name, element)
	}
}
