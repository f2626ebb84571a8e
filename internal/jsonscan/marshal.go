package jsonscan

import (
	"bytes"
	"encoding/json"
)

// Marshal is json.Marshal for text that is stored. It does not escape "<", ">" and
// "&", which would take six bytes each.
func Marshal[T any](value T) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}
