// Package quote puts users' text into messages.
package quote

import (
	"strconv"
	"unicode/utf8"
)

const maxBytes = 80

// Short quotes text as Go does, cut to a length that a person can read.
func Short(text string) string {
	if len(text) <= maxBytes {
		return strconv.Quote(text)
	}
	end := maxBytes
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return strconv.Quote(text[:end] + "...")
}
