package e2bhttptest

import (
	"strings"
	"testing"
	"unicode"
)

func FuzzResponse(f *testing.F) {
	for _, seed := range []string{"", "null", `{"network":{"allowOut":["a"]},"key":"k`, `[{"sandboxID":1}]`, "<html>\x1b\xff", `{"token":"SECRET"}`} {
		f.Add(seed, seed)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const key = "SECRET-KEY"
		var r redactor
		r.add(key)
		a := response{body: before + key + after}
		r.collect(a.body)
		if line := r.line(a.body); strings.Contains(line, key) || strings.ContainsFunc(line, unicode.IsControl) {
			t.Errorf("the report would show %q", line)
		}
		for _, item := range append(response{body: before}.items(), response{body: before}) {
			if once := item.at("network"); once != (response{body: once}).at() {
				t.Errorf("%q is not in one spelling", once)
			}
		}
	})
}
