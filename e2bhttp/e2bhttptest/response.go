package e2bhttptest

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// response is a response together with its request. The body stays text, because
// a struct would hide a null, a missing field or a name in the wrong case.
type response struct {
	request
	status int
	header http.Header
	body   string
}

// at returns the JSON at a path of fields, in canonical form, or "" if there is none.
func (a response) at(path ...string) string {
	text := json.RawMessage(a.body)
	for _, name := range path {
		var fields map[string]json.RawMessage
		_ = json.Unmarshal(text, &fields) // a value that is not an object has no fields
		text = fields[name]
	}
	var value any
	if json.Unmarshal(text, &value) != nil {
		return ""
	}
	var canonical strings.Builder
	encoder := json.NewEncoder(&canonical)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it was just decoded
	return strings.TrimSpace(canonical.String())
}

// text returns the string at a path, or "".
func (a response) text(path ...string) (text string) {
	_ = json.Unmarshal([]byte(a.at(path...)), &text)
	return text
}

// items returns the elements of a body that is an array.
func (a response) items() []response {
	var elements []json.RawMessage
	_ = json.Unmarshal([]byte(a.body), &elements)
	items := make([]response, len(elements))
	for i, element := range elements {
		items[i] = a
		items[i].body = string(element)
	}
	return items
}

func (a response) String() string {
	path, _, _ := strings.Cut(a.path, "?")
	return a.method + " " + path
}

func (a response) is(statuses ...int) bool { return slices.Contains(statuses, a.status) }

// isEmpty reports whether JSON means the same to E2B as an omitted field.
func isEmpty(text string) bool {
	return slices.Contains([]string{"", "null", "[]", "{}", `""`}, text)
}

func quoted(text string) string {
	encoded, _ := json.Marshal(text) // a string always encodes
	return string(encoded)
}
