package postgres

import "encoding/json"

// FormatOf returns the "format" of a record that does not decode as a whole, or
// zero. It tells a record of a later version from a damaged one.
func FormatOf(record []byte) int {
	var header struct {
		Format int `json:"format"`
	}
	_ = json.Unmarshal(record, &header)
	return header.Format
}
