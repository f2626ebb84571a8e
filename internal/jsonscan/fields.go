package jsonscan

import (
	"reflect"
	"strings"
	"sync"
)

// Field is a struct's field that a request can set.
type Field struct {
	reflect.StructField
	// Key is the field's name in JSON.
	Key string

	folded string
	kind   Kind
}

// Fields are those of one struct, in order.
type Fields []Field

var fieldsByType sync.Map

// FieldsOf reads the json tags of a struct, so that a field is declared in one
// place. A field with the tag request:"-" is stored, but no request can set it.
func FieldsOf(t reflect.Type) Fields {
	if known, ok := fieldsByType.Load(t); ok {
		return known.(Fields)
	}
	var fields Fields
	for _, field := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" && field.Tag.Get("request") != "-" {
			fields = append(fields, Field{StructField: field, Key: key, folded: Fold(key), kind: kindOf(field.Type)})
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}

// String lists the keys.
func (fields Fields) String() string { return strings.Join(fields.Keys(), ", ") }

// Keys returns the key of each field.
func (fields Fields) Keys() []string {
	keys := make([]string, len(fields))
	for i := range fields {
		keys[i] = fields[i].Key
	}
	return keys
}

// index returns -1 for an unknown key.
func (fields Fields) index(key Value, anyCase bool) int {
	for i := range fields {
		if string(key[1:len(key)-1]) == fields[i].Key {
			return i
		}
	}
	text := key.Text()
	for i := range fields {
		if text == fields[i].Key || anyCase && strings.EqualFold(text, fields[i].Key) {
			return i
		}
	}
	return -1
}

func kindOf(t reflect.Type) Kind {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch t.Kind() {
	case reflect.Bool:
		return Bool
	case reflect.String:
		return String
	case reflect.Slice:
		return Array
	case reflect.Map, reflect.Struct:
		return Object
	default:
		return Number
	}
}
