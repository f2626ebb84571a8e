package wire

import (
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"
)

func FuzzParseEndpoint(f *testing.F) {
	for _, seed := range []string{"", " HTTP://127.0.0.1:1/a b//\r\n", "https://[::1]", "localhost:3000", "http://u:p@h", "http:///x", "e2b_00\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if base, err := ParseBaseURL(text); err == nil {
			u, err := url.Parse(base + "/sandboxes")
			if err != nil || u.Host == "" || u.User != nil || !strings.HasSuffix(u.Path, "/sandboxes") {
				t.Errorf("%q gives %q, to which no route can be added: %v", text, base, err)
			}
		}
		if key, err := ParseAPIKey(text); err == nil && (key == "" || !httpguts.ValidHeaderFieldValue(key)) {
			t.Errorf("%q gives the key %q, which no header can hold", text, key)
		}
	})
}
