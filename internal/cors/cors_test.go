package cors

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpguts"
)

func preflight(origin string) *http.Request {
	r := httptest.NewRequest(http.MethodOptions, "/", nil)
	r.Header.Set("Origin", origin)
	r.Header.Set("Access-Control-Request-Method", "PUT")
	r.Header.Set("Access-Control-Request-Headers", "if-match,x-api-key")
	return r
}

func TestOnlyListedOriginsAreAllowed(t *testing.T) {
	for _, c := range []struct{ listed, origin, want string }{
		{"*", "https://a.example", "*"},
		{"*", "", ""},
		{" HTTPS://A.example:443/\n", "https://a.example", "https://a.example"},
		{"http://[::1]:8080", "http://[::1]:8080", "http://[::1]:8080"},
		{"https://bücher.example", "https://xn--bcher-kva.example", "https://xn--bcher-kva.example"},
		{"https://a.example", "http://a.example", ""},
		{"https://a.example", "https://a.example.org", ""},
		{"https://a.example", "null", ""},
	} {
		p, err := New([]string{c.listed})
		require.NoError(t, err)
		w := httptest.NewRecorder()
		assert.Equal(t, c.want != "", p.Preflight(w, preflight(c.origin)), c)
		assert.Equal(t, c.want, w.Header().Get("Access-Control-Allow-Origin"), c)
		assert.Empty(t, w.Header().Get("Access-Control-Allow-Credentials"), c)
	}
}

func TestPreflightAllowsTheRequestedHeaders(t *testing.T) {
	p, err := New([]string{"*"})
	require.NoError(t, err)
	w := httptest.NewRecorder()
	require.True(t, p.Preflight(w, preflight("https://a.example")))
	assert.Equal(t, http.StatusNoContent, w.Code)
	assert.Equal(t, "if-match,x-api-key", w.Header().Get("Access-Control-Allow-Headers"))

	plain := preflight("https://a.example")
	plain.Header.Del("Access-Control-Request-Method")
	assert.False(t, p.Preflight(httptest.NewRecorder(), plain), "an ordinary OPTIONS request")
}

func TestEmptyListIsOff(t *testing.T) {
	p, err := New(nil)
	require.NoError(t, err)
	w := httptest.NewRecorder()
	assert.False(t, p.Preflight(w, preflight("https://a.example")))
	assert.Empty(t, w.Header())
}

func TestInvalidOriginsAreRejected(t *testing.T) {
	for _, text := range []string{"", "null", "a.example", "localhost:3000", "https://*.example", "https://a.example/app", "https://u@a.example", "https://a,b"} {
		_, err := New([]string{text})
		assert.ErrorContains(t, err, "is not an origin", text)
	}
}

// An accepted origin is a valid header value, and a browser that sends it is allowed.
func FuzzOrigin(f *testing.F) {
	f.Add(" HTTPS://A.example:443/\n")
	f.Add("http://[::1]:8080")
	f.Add("https://bücher.example")
	f.Fuzz(func(t *testing.T, listed string) {
		p, err := New([]string{listed})
		if err != nil {
			return
		}
		origin, header := p.origins[0], http.Header{}
		require.True(t, httpguts.ValidHeaderFieldValue(origin), "%q", origin)
		require.True(t, p.SetHeaders(header, preflight(origin)))
		require.Equal(t, origin, header.Get("Access-Control-Allow-Origin"))
		require.Equal(t, origin == anyOrigin, p.SetHeaders(http.Header{}, preflight("null")))
	})
}
