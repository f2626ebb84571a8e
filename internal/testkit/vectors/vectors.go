// Package vectors holds the test cases that record E2B's behavior.
package vectors

import (
	"bytes"
	"embed"
	"encoding/json"
	"testing"
)

//go:embed *.json *.jsonl
var files embed.FS

// Validation is a create body with E2B's verdict on it and ours: "accept" or
// "reject". Where they differ, Why names a row of docs/compatibility.md.
type Validation struct {
	Name, E2B, Want, Why string
	Body                 json.RawMessage
}

// Decision is a create body with E2B's verdicts on TCP connections.
type Decision struct {
	Name   string
	Body   json.RawMessage
	Probes []Probe
}

// Probe is one connection. Host is the SNI or Host name, if any.
type Probe struct {
	Host, IP string
	Port     uint16
	Allow    bool
}

// Request is a request that an SDK sent. Path has "{id}" for the sandbox's ID.
type Request struct {
	Method, Path string
	Body         json.RawMessage
}

// Validations returns the validation cases.
func Validations(t testing.TB) []Validation { return load[[]Validation](t, "validation.json")[0] }

// Decisions returns the decision cases.
func Decisions(t testing.TB) []Decision { return load[[]Decision](t, "decisions.json")[0] }

// PythonSDK returns the requests of the Python SDK 2.25.0 over one sandbox's life.
func PythonSDK(t testing.TB) []Request { return load[Request](t, "python-sdk-2.25.0.jsonl") }

func load[T []Validation | []Decision | Request](t testing.TB, name string) []T {
	t.Helper()
	text, err := files.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	var values []T
	for decoder := json.NewDecoder(bytes.NewReader(text)); decoder.More(); {
		var value T
		if err := decoder.Decode(&value); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		values = append(values, value)
	}
	return values
}
