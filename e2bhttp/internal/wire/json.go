package wire

import (
	"encoding/json"
	"io"
)

// Encode writes body as one line of JSON, or nothing if it fails. Unlike
// json.Marshal, it does not escape "<", ">" and "&", which would take six bytes each.
func Encode[T any](w io.Writer, body T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(body)
}

// EventStream is the media type of a followed log.
const EventStream = "text/event-stream"

// The headers of a list that omits records because they cannot be read.
const (
	// UnreadableCountHeader is the number of those records.
	UnreadableCountHeader = "X-Unreadable-Count"
	// UnreadableIDsHeader has the first of their IDs, percent-encoded and
	// separated by commas.
	UnreadableIDsHeader = "X-Unreadable-Ids"
)
