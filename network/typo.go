package network

import (
	"strings"
	"unicode"
)

// fold makes "deny_out", "DenyOut" and "deny-out" the same.
func fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == '.' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, key)
}

var folded = func() map[string]string {
	fields := map[string]string{}
	for _, list := range [][]string{networkFields, createFields} {
		for _, field := range list {
			fields[field] = fold(field)
		}
	}
	return fields
}()

// respelling returns the top-level field that has a folded name, or "".
func respelling(name string, fields []string) string {
	for _, field := range fields {
		if strings.EqualFold(folded[field], name) {
			return field
		}
	}
	return ""
}

const maxTypos = 2

// isTypoOf takes a folded name and a top-level field.
func isTypoOf(name, field string) bool {
	field = folded[field]
	return max(len(name)-len(field), len(field)-len(name)) <= maxTypos && editDistance(name, field) <= maxTypos
}

// nearest returns the field that key most likely stands for, or "".
func nearest(key string, fields []string) string {
	const minPart, maxKeyBytes = 4, 64
	if len(key) > maxKeyBytes {
		return ""
	}
	key = fold(key)
	best, bestDistance := "", maxTypos+2
	for _, field := range fields {
		distance := editDistance(key, fold(field))
		if distance > maxTypos {
			if len(key) < minPart || !strings.Contains(fold(field), key) {
				continue
			}
			distance = maxTypos + 1 // "deny" for "denyOut"
		}
		if distance < bestDistance {
			best, bestDistance = field, distance
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
