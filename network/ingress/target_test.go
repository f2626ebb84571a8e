package ingress

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/e2bnet/e2bnet/network/internal/httpproxy"
)

// targetCase is a request to a proxy for example.com. A header with several
// values has them joined by "|".
type targetCase struct {
	name, host, path, id, port string
	want                       target
	wantErr                    string
}

var targetCases = []targetCase{
	{name: "host", host: "8080-abc.example.com", want: target{id: "abc", port: 8080}},
	{name: "host as typed", host: "8080-ABC.Example.COM.:443", want: target{id: "abc", port: 8080}},
	{name: "host cut at its first hyphen", host: "80-team--box-1.example.com", want: target{id: "team--box-1", port: 80}},
	{name: "host too long for DNS", host: "80-" + strings.Repeat("a", 99) + ".example.com", want: target{id: strings.Repeat("a", 99), port: 80}},
	{name: "host overrides headers", host: "80-abc.example.com", id: "other", port: "81", want: target{id: "abc", port: 80}},
	{name: "host overrides path", host: "80-abc.example.com", path: "/kruise/other/81/x", want: target{id: "abc", port: 80}},

	{name: "headers on an address", host: "203.0.113.7:3002", id: "abc", port: "80", want: target{id: "abc", port: 80}},
	{name: "headers on IPv6", host: "[2001:db8::1]:3002", id: "abc", port: "80", want: target{id: "abc", port: 80}},
	{name: "headers on IPv6 with no port", host: "[2001:db8::1]", id: "abc", port: "80", want: target{id: "abc", port: 80}},
	{name: "headers on localhost", host: "LocalHost:3002", id: "Abc", port: "65535", want: target{id: "Abc", port: 65535}},
	{name: "headers on the shared host", host: "sandbox.example.com", id: "abc", port: "80", want: target{id: "abc", port: 80}},
	{name: "headers and their path", host: "localhost", path: "/kruise/abc/80/x", id: "abc", port: "80", want: target{"abc", 80, "/x"}},
	{name: "headers and another path", host: "localhost", path: "/kruise/other/80/x", id: "abc", port: "80", want: target{id: "abc", port: 80}},

	{name: "path", host: "example.com", path: "/kruise/ns--abc/80/a/b?c=d", want: target{"ns--abc", 80, "/a/b"}},
	{name: "path with no rest", host: "localhost", path: "/kruise/abc/80", want: target{"abc", 80, "/"}},
	{name: "path stays escaped", host: "example.com", path: "/kruise/abc/80/a%2Fb", want: target{"abc", 80, "/a%2Fb"}},
	{name: "path cannot climb", host: "example.com", path: "/kruise/abc/49983/../80/", want: target{"abc", 49983, "/../80/"}},

	{name: "nothing", host: "example.com", wantErr: `the host "example.com" names no sandbox; use {port}-{id}.example.com`},
	{name: "no host", wantErr: "names no sandbox"},
	{name: "no headers", host: "localhost", wantErr: "names no sandbox"},
	{name: "another domain", host: "80-abc.example.org", wantErr: "names no sandbox"},
	{name: "a deeper domain", host: "80-abc.x.example.com", wantErr: "names no sandbox"},
	{name: "headers on another host", host: "www.example.com", id: "abc", port: "80", wantErr: "names no sandbox"},
	{name: "port and ID swapped", host: "abc-80.example.com", wantErr: "names no sandbox"},
	{name: "port 0", host: "0-abc.example.com", wantErr: `"0" in the host is not a port`},
	{name: "port that wraps to the agent's", host: "115519-abc.example.com", wantErr: `"115519" in the host is not a port`},
	{name: "no ID", host: "80-.example.com", wantErr: `"" in the host is not a sandbox ID`},
	{name: "one header", host: "localhost", id: "abc", wantErr: "E2b-Sandbox-Port is sent 0 times"},
	{name: "a header twice", host: "localhost", id: "abc|other", port: "80", wantErr: "E2b-Sandbox-Id is sent 2 times"},
	{name: "signed port", host: "localhost", id: "abc", port: "+80", wantErr: `"+80" in the headers is not a port`},
	{name: "ID with a slash", host: "localhost", id: "a/b", port: "80", wantErr: "is not a sandbox ID"},
	{name: "ID too long", host: "localhost", id: strings.Repeat("a", 254), port: "80", wantErr: "is not a sandbox ID"},
	{name: "ID of dots", host: "example.com", path: "/kruise/../80/", wantErr: "is not a sandbox ID"},
	{name: "path with no port", host: "example.com", path: "/kruise/abc", wantErr: "is not a port"},
}

func (c targetCase) request() (*http.Request, error) {
	u, err := url.ParseRequestURI("/" + strings.TrimPrefix(c.path, "/"))
	r := &http.Request{Host: c.host, URL: u, Header: http.Header{}}
	for name, values := range map[string]string{idHeader: c.id, portHeader: c.port} {
		if values != "" {
			r.Header[name] = strings.Split(values, "|")
		}
	}
	return r, err
}

func TestTargets(t *testing.T) {
	for _, c := range targetCases {
		t.Run(c.name, func(t *testing.T) {
			r, err := c.request()
			require.NoError(t, err)
			got, err := parseTarget(r, "example.com")
			require.Equal(t, c.want, got)
			if c.wantErr == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.wantErr)
			}
		})
	}
}

func FuzzTarget(f *testing.F) {
	for _, c := range targetCases {
		f.Add(c.host, c.path, c.id, c.port, true)
		f.Add(c.host, c.path, c.id, c.port, false)
	}
	f.Fuzz(func(t *testing.T, host, path, id, port string, anyDomain bool) {
		r, err := targetCase{host: host, path: path, id: id, port: port}.request()
		if err != nil {
			return
		}
		domain := "example.com"
		if anyDomain {
			domain = ""
		}
		got, err := parseTarget(r, domain)
		if err != nil {
			require.Zero(t, got)
			require.Less(t, len(err.Error()), 1000)
			return
		}
		require.Regexp(t, `^[\w-][\w.-]{0,252}$`, got.id)
		require.NotZero(t, got.port)

		// The sandbox gets the end of the client's path, byte for byte.
		forwarded := *r.URL
		got.removePrefix(&forwarded)
		if got.rest == "" {
			require.Equal(t, *r.URL, forwarded)
		} else if got.rest != "/" {
			require.Equal(t, strings.SplitN(httpproxy.RawPath(r.URL), "/", 5)[4], httpproxy.RawPath(&forwarded)[1:])
		}

		r, err = targetCase{host: "localhost", id: got.id, port: strconv.Itoa(int(got.port))}.request()
		require.NoError(t, err)
		again, err := parseTarget(r, domain)
		require.NoError(t, err)
		require.Equal(t, target{id: got.id, port: got.port}, again)
	})
}
