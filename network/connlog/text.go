package connlog

import (
	"unicode"
	"unicode/utf8"
)

const (
	maxWordBytes  = 32 // a method, a protocol or a reason
	maxHostBytes  = 253
	maxPathBytes  = 1024
	maxEntryBytes = 2048
	maxLineBytes  = 4096

	// cutMark ends text that was too long. A guest cannot forge it, because
	// appendASCII encodes it.
	cutMark = "…"
)

// appendASCII appends a guest's text, and percent-encodes spaces and all bytes
// outside printable ASCII. It appends at most limit bytes and the cutMark.
func appendASCII(out []byte, text string, limit int) []byte {
	if len(text) <= limit && isGraphicASCII(text) {
		return append(out, text...)
	}
	end := len(out) + limit
	for i := range len(text) {
		before := len(out)
		if isGraphicASCII(text[i : i+1]) {
			out = append(out, text[i])
		} else {
			out = appendEncoded(out, text[i:i+1])
		}
		if len(out) > end {
			return append(out[:before], cutMark...)
		}
	}
	return out
}

// appendPrintable is like appendASCII, but keeps spaces and printable Unicode, so
// that a tenant's entry appears as it was written.
func appendPrintable(out []byte, text string, limit int) []byte {
	if len(text) <= limit && isGraphicASCII(text) {
		return append(out, text...)
	}
	end := len(out) + limit
	for text != "" {
		before := len(out)
		r, size := utf8.DecodeRuneInString(text)
		if r != utf8.RuneError && unicode.IsPrint(r) {
			out = append(out, text[:size]...)
		} else {
			out = appendEncoded(out, text[:size])
		}
		if len(out) > end {
			return append(out[:before], cutMark...)
		}
		text = text[size:]
	}
	return out
}

func appendEncoded(out []byte, text string) []byte {
	const digits = "0123456789ABCDEF"
	for i := range len(text) {
		out = append(out, '%', digits[text[i]>>4], digits[text[i]&0xf])
	}
	return out
}

func isGraphicASCII(text string) bool {
	for i := range len(text) {
		if text[i] <= ' ' || text[i] > '~' {
			return false
		}
	}
	return true
}
