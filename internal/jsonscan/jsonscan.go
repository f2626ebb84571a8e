// Package jsonscan is the one decoder of request bodies. Unlike encoding/json, it
// reports every key as written, including duplicate and unknown keys, and it goes
// on after a problem.
package jsonscan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"unicode/utf8"
)

// Value is one well-formed JSON value with no whitespace around it. Its methods
// rely on that, so every Value must come from Parse or from another Value.
type Value []byte

// Kind is a JSON type, worded for error messages.
type Kind string

// The JSON types.
const (
	Null   Kind = "null"
	Bool   Kind = "a boolean"
	Number Kind = "a number"
	String Kind = "a string"
	Array  Kind = "an array"
	Object Kind = "an object"
)

// ErrEmpty is Parse's error for text that contains only whitespace.
var ErrEmpty = errors.New("the body is empty")

const space = " \t\r\n"

// TrimBOM removes a UTF-8 byte-order mark.
func TrimBOM(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\xef\xbb\xbf")) }

// Parse checks that text is exactly one JSON value in UTF-8. A syntax error
// gives the line, the column and the likely cause. The text may hold secrets, so
// an error quotes at most one JSON punctuation character.
func Parse(text []byte) (Value, error) {
	text = TrimBOM(text)
	value := bytes.Trim(text, space)
	switch {
	case len(value) == 0:
		return nil, ErrEmpty
	case looksUTF16(text):
		return nil, errors.New("the body is UTF-16; send UTF-8")
	case !utf8.Valid(text):
		return nil, fmt.Errorf("invalid UTF-8 at %s; send UTF-8", position(text, firstInvalidByte(text)))
	case !json.Valid(value):
		return nil, syntaxError(text)
	}
	return Value(value), nil
}

func looksUTF16(text []byte) bool {
	if len(text) < 2 {
		return false
	}
	start := string(text[:2])
	return start == "\xff\xfe" || start == "\xfe\xff" || start == "{\x00" || start == "\x00{"
}

func firstInvalidByte(text []byte) int {
	at := 0
	for at < len(text) {
		r, size := utf8.DecodeRune(text[at:])
		if r == utf8.RuneError && size == 1 {
			break
		}
		at += size
	}
	return at
}

// Kind returns the type of v.
func (v Value) Kind() Kind {
	switch v[0] {
	case 'n':
		return Null
	case 't', 'f':
		return Bool
	case '"':
		return String
	case '[':
		return Array
	case '{':
		return Object
	default:
		return Number
	}
}

// Text returns the content of a String.
func (v Value) Text() string {
	if bytes.IndexByte(v, '\\') < 0 {
		return string(v[1 : len(v)-1])
	}
	var text string
	_ = json.Unmarshal(v, &text) // v is a well-formed string
	return text
}

// Members yields the keys and values of an Object, in order.
func (v Value) Members() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for key, value := range v.rawMembers() {
			if !yield(key.Text(), value) {
				return
			}
		}
	}
}

func (v Value) rawMembers() iter.Seq2[Value, Value] {
	return func(yield func(Value, Value) bool) {
		for rest := v[1:].skipSeparators(); rest[0] != '}'; {
			var key, value Value
			key, rest = rest.cut()
			value, rest = rest.cut()
			if !yield(key, value) {
				return
			}
		}
	}
}

// allKeys yields the keys at every depth, each with the type of its value, in one pass.
func (v Value) allKeys() iter.Seq2[Value, Kind] {
	return func(yield func(Value, Kind) bool) {
		for start := bytes.IndexByte(v, '"'); start >= 0; start = bytes.IndexByte(v, '"') {
			end := v.stringEnd(start)
			text := v[start:end]
			v = bytes.TrimLeft(v[end:], space)
			if len(v) > 0 && v[0] == ':' && !yield(text, v.skipSeparators().Kind()) {
				return
			}
		}
	}
}

// Elements yields the indexes and values of an Array.
func (v Value) Elements() iter.Seq2[int, Value] {
	return func(yield func(int, Value) bool) {
		for i, rest := 0, v[1:].skipSeparators(); rest[0] != ']'; i++ {
			var value Value
			value, rest = rest.cut()
			if !yield(i, value) {
				return
			}
		}
	}
}

func (v Value) skipSeparators() Value {
	for v[0] <= ' ' || v[0] == ',' || v[0] == ':' {
		v = v[1:]
	}
	return v
}

// cut splits the value at the start of v from the rest of its container.
func (v Value) cut() (value, rest Value) {
	end := 0
	switch v[0] {
	case '"':
		end = v.stringEnd(0)
	case '{', '[':
		end = v.containerEnd()
	default:
		end = bytes.IndexAny(v, ",]}"+space)
	}
	return v[:end], v[end:].skipSeparators()
}

func (v Value) stringEnd(start int) int {
	i := start + 1
	for v[i] != '"' {
		if v[i] == '\\' {
			i++
		}
		i++
	}
	return i + 1
}

func (v Value) containerEnd() int {
	for i, depth := 0, 0; ; i++ {
		switch v[i] {
		case '"':
			i = v.stringEnd(i) - 1
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
}
