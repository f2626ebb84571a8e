package postgres

import (
	"bytes"
	"encoding/json"
)

// Encode returns a record's JSON. Unlike json.Marshal, it does not escape "<", ">"
// and "&", which would take six bytes each.
func Encode[Record any](record Record) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(record)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}

// FormatOf returns the "format" of a record that does not decode as a whole, or
// zero. It tells a record of a later version from a damaged one.
func FormatOf(record []byte) int {
	var header struct {
		Format int `json:"format"`
	}
	_ = json.Unmarshal(record, &header)
	return header.Format
}
